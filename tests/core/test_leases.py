import asyncio

import pytest

from ccs_core import (
    CoherenceAdapterCore,
    Fenced,
    ForgetWriteOrderViolation,
    LeaseUnavailable,
    StaleView,
)
from tests.support.processes import exit_code_of, in_thread, until
from tests.support.systems import KILLED, die


def lapsed(view, key="plan"):
    lease = view.lease(key, ttl=0.01)
    until(lambda: not lease.holds(key))
    return lease


def test_a_lease_has_one_holder_and_keeps_others_from_writing(core, ana, bob):
    with ana.lease("plan", ttl=300) as lease:
        assert lease.holds("plan")
        assert not lease.holds("other")
        for view in (ana, bob, core.agent("ana")):
            with pytest.raises(LeaseUnavailable, match='leased to "ana"'):
                view.lease("plan")
        for write in (
            lambda: bob.write("plan", "his"),
            lambda: bob.write("plan", "his", force=True),
            lambda: bob.append("plan", "his"),
            lambda: bob.atomic_publish({"other": 1, "plan": "his"}),
            lambda: bob.forget("plan"),
        ):
            with pytest.raises(LeaseUnavailable):
                write()
        ana.write("plan", "hers")
        in_thread(lambda: ana.write("plan", "her thread's"))
        assert bob.read("plan").value == "her thread's"
    assert not lease.holds("plan")
    assert core.refused("plan")[0].value == "his"
    assert bob.write("plan", "his").version == 3
    assert bob.keys() == ["plan"]


def test_a_lease_does_not_make_a_stale_view_fresh(ana, bob):
    ana.read("plan")
    bob.write("plan", "his")
    with ana.lease("plan"), pytest.raises(StaleView):
        ana.write("plan", "hers")


def test_a_lease_can_be_renewed_until_it_is_lost(core, ana):
    with ana.lease("plan", ttl=100) as lease:
        lease.renew(5000)
        assert core.engine.ledger.leases.live()[0].seconds_left > 100
    with lapsed(ana) as lease, pytest.raises(Fenced):
        lease.renew()


@pytest.mark.parametrize("taken_over", [False, True])
def test_a_stalled_holder_is_fenced_although_the_value_is_unchanged(core, ana, bob, taken_over):
    ana.write("plan", "same")
    with lapsed(ana):
        successor = bob.lease("plan") if taken_over else None
        for value, force in (("late", False), ("late", True), ("same", False)):
            with pytest.raises(Fenced):
                ana.write("plan", value, force=force)
    assert len(core.history("plan")) == 1
    assert successor is None or successor.holds("plan")


def test_a_new_lease_does_not_cover_a_thread_that_stalled_under_the_old_one(ana):
    with lapsed(ana):
        successor = in_thread(lambda: ana.lease("plan"))
        with pytest.raises(Fenced):
            ana.write("plan", "late")
    assert successor.holds("plan")


def test_reacquire_fences_the_views_lease(ana, bob):
    with ana.lease("plan") as lease:
        ana.reacquire("plan")
        assert not lease.holds("plan")
        with pytest.raises(Fenced):
            ana.write("plan", "hers")
    assert ana.write("plan", "hers").version == 1


def test_reacquire_fences_a_write_that_began_before_it(ana):
    def slow(_):
        in_thread(lambda: ana.reacquire("plan"))
        return "late"

    with pytest.raises(Fenced):
        ana.update("plan", slow)
    transaction = ana.transaction()
    transaction.write("plan", "late")
    ana.reacquire("plan")
    with pytest.raises(Fenced), transaction:
        pass
    assert ana.keys() == []


def _die_holding(url):
    CoherenceAdapterCore(url).agent("ana").lease("plan", ttl=0.3)
    die()


def test_a_killed_holder_blocks_nobody_past_its_ttl(url, core, bob):
    assert exit_code_of(_die_holding, url) == KILLED
    until(lambda: not core.engine.ledger.leases.live())
    assert bob.write("plan", "his").version == 1


def test_the_clients_clock_plays_no_part(ana, bob, monkeypatch):
    with ana.lease("plan", ttl=300):
        monkeypatch.setattr("time.time", lambda: 4e9)
        with pytest.raises(LeaseUnavailable):
            bob.write("plan", "his")
        ana.write("plan", "hers")


def test_safe_forget_then_write_is_one_commit_under_the_lease(core, ana, bob):
    ana.write("plan", "old")
    with ana.lease("plan") as lease, ana.lease("other") as other:
        for view, wrong in ((ana, None), (ana, other), (bob, lease)):
            with pytest.raises(ForgetWriteOrderViolation):
                view.safe_forget_then_write("plan", "wrong", wrong)
        ana.safe_forget_then_write("plan", "new", lease)
    with pytest.raises(ForgetWriteOrderViolation):
        ana.safe_forget_then_write("plan", "released", lease)
    with lapsed(ana) as lease, pytest.raises(ForgetWriteOrderViolation) as caught:
        ana.safe_forget_then_write("plan", "late", lease)
    assert isinstance(caught.value, Fenced)
    assert [record.value for record in core.history("plan")] == ["old", "new"]


def test_async_leases(ana, bob):
    async def main():
        async with ana.alease("plan") as lease:
            await lease.arenew()
            await ana.asafe_forget_then_write("plan", "hers", lease)
            with pytest.raises(LeaseUnavailable):
                await bob.alease("plan")
        return await lease.aholds("plan")

    assert not asyncio.run(main())
