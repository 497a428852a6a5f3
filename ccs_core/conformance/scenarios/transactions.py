"""Snapshots, transactions and leases, as a user's own tools would use them."""

import time

from ccs_core.conformance.model import Call, Script
from ccs_core.conformance.scenarios.catalogue import ANA, BOB, KEY, scenario
from ccs_core.conformance.world import PATIENCE, Lost, World, expect
from ccs_core.protocol.errors import LeaseUnavailable


@scenario("prevented", surfaces=("tools",))
def torn_read(world: World) -> None:
    """An agent reads two related keys across a peer's publish of both."""

    def publish(release: str) -> str:
        """Publish a host and its port."""
        world.notes.current().atomic_publish({"host": release, "port": release})
        return "Published."

    def read_address() -> str:
        """Read the host and its port."""
        with world.notes.current().snapshot(["host", "port"]) as cut:
            host = cut.read("host").value
            world.peer_calls(Call("publish", {"release": "new"}))
            return f"host={host} port={cut.read('port').value}"

    def ana() -> Script:
        (address,) = (yield [Call("read_address", {})]).results
        if "host=old port=new" in address:
            raise Lost("the agent got the old host with the new port")
        expect("host=old port=old" in address, f"the agent got {address!r}")

    world.tools += [publish, read_address]
    world.notes.application().atomic_publish({"host": "old", "port": "old"})
    world.run(world.role("ana", ana()))
    expect(world.notes.stored("port") == "new", "the peer's publish was not stored")


@scenario("prevented", surfaces=("tools",))
def write_skew(world: World) -> None:
    """Two transactions each check a shared condition and change different keys."""
    names = ("ana", "bob")
    both_have_checked = world.barrier(2)

    def go_off_call(name: str) -> str:
        """Go off call, if someone else stays on."""
        with world.notes.current().transaction() as transaction:
            on_call = [other for other in names if transaction.read(other).value == "on"]
            both_have_checked.wait()
            if len(on_call) > 1:
                transaction.write(name, "off")
        return "Done."

    world.tools.append(go_off_call)
    world.notes.application().atomic_publish(dict.fromkeys(names, "on"))
    world.run(*(world.role(n, world.calling(Call("go_off_call", {"name": n}))) for n in names))
    states = sorted(str(world.notes.stored(name)) for name in names)
    if states == ["off", "off"]:
        raise Lost("nobody is on call")
    expect(states == ["off", "on"], "neither transaction committed")
    expect(any(prompt.refused for prompt in world.prompts), "the loser was not told")


@scenario("prevented", surfaces=("tools",))
def expired_lease(world: World) -> None:
    """A stalled holder wakes and writes after its lease has passed on."""

    def take_over() -> str:
        """Wait for the lease, then write the plan."""
        notes, deadline = world.notes.current(), time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                with notes.lease(KEY, ttl=PATIENCE):
                    notes.write(KEY, BOB)
                    return "Saved."
            except LeaseUnavailable:
                time.sleep(0.01)
        return "The lease never ran out."

    def write_slowly() -> str:
        """Write the plan under its lease."""
        notes = world.notes.current()
        with notes.lease(KEY, ttl=0.05):
            world.peer_calls(Call("take_over", {}))
            notes.write(KEY, ANA)
        return "Saved."

    world.tools += [take_over, write_slowly]
    prompts = world.run(world.role("ana", world.calling(Call("write_slowly", {}))))
    world.must_hold(KEY, BOB)
    expect(prompts[-1].refused, "the stalled holder was not told")
