"""Two hosts write to one PostgreSQL, and one of them is cut off without a word.

Three processes each take an unnamed network namespace: the server with a bridge, and the two
hosts. Nothing is added to the machine's own network, and the namespaces end with the processes.
The cut takes a host's cable out of the bridge, so its packets vanish and no reset is sent.
"""

import ctypes
import logging
import os
import shutil
import subprocess
import time
from contextlib import closing
from functools import partial

from tests.prove import checker, histories, require
from tests.prove.client import Client
from tests.support.postgres import PostgresServer
from tests.support.processes import SPAWN, in_processes, until

TIMEOUT = 4
FAILS_WITHIN = 3 * TIMEOUT
"""One `timeout` to notice the silence, one to retry, and a last attempt to connect."""

_NETWORK = "10.77.0"
_CLONE_NEWNET = 0x40000000
_BLOCKED = "nobody is blocked for ever"


def run(folder, seed):
    """The figures, or None if this machine allows no network namespaces."""
    return in_processes(_serve, [(folder, seed)])[0] if shutil.which("ip") else None


def _own_network():
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        return False
    _ip("link set lo up")
    return True


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


class _Server(PostgresServer):
    def start(self):
        with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {_NETWORK}.0/24 password\n")
        settings = f"-p {self.port} -h 127.0.0.1,{_NETWORK}.1 -k ''"
        self._run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")


class _Host:
    def __init__(self, number, url, folder, seed):
        self.number, self.calls = number, SPAWN.RawValue("q")
        self.isolated, self.cabled, self.stop = SPAWN.Event(), SPAWN.Event(), SPAWN.Event()
        self.stall, self.stalled, self.resume = SPAWN.Event(), SPAWN.Event(), SPAWN.Event()
        process = SPAWN.Process(target=self._write, args=(url, folder, seed))
        process.start()
        self.process = process

    def plug_in(self):
        until(self.isolated.is_set)
        cable = f"link add port{self.number} type veth peer name eth0 netns {self.process.pid}"
        _ip(cable, f"link set port{self.number} master switch up")
        self.cabled.set()

    def make_calls(self, number):
        goal = self.calls.value + number
        until(lambda: self.calls.value >= goal)

    def _write(self, url, folder, seed):
        logging.disable()
        assert _own_network()
        self.isolated.set()
        self.cabled.wait()
        _ip(f"address add {_NETWORK}.{self.number}/24 dev eth0", "link set eth0 up")
        with closing(Client(f"host{self.number}", url, folder, seed, TIMEOUT)) as client:
            files = client.core.engine.keyspace.source_of(client.file_keys[0])
            files.store = partial(self._store, files.store)
            while not self.stop.is_set():
                client.act()
                self.calls.value = client.calls

    def _store(self, store, *arguments):
        if self.stall.is_set() and not self.resume.is_set():
            self.stalled.set()
            self.resume.wait()
        store(*arguments)


def _serve(folder, seed):
    logging.disable()
    if os.geteuid() or not _own_network():
        return None
    _ip("link add switch type bridge", f"address add {_NETWORK}.1/24 dev switch")
    _ip("link set switch address 02:00:00:00:00:01 up")
    server, hosts = _Server(), []
    try:
        url = server.new_database()
        Client("first", url, folder, seed).close()
        for number in (2, 3):
            hosts.append(_Host(number, url.replace("127.0.0.1", f"{_NETWORK}.1"), folder, seed))
            hosts[-1].plug_in()
        cut, healed = _cut_one_off(*hosts)
        outcomes = histories.judge(url, folder)
    finally:
        for host in hosts:
            host.process.kill()
            host.process.join()
        server.remove()
    return {"outcomes": outcomes, **_measure(checker.load(folder), cut, healed)}


def _cut_one_off(victim, other):
    """At the worst moment: the victim is in the middle of a file's write, and has its lock."""
    for host in (victim, other):
        host.make_calls(300)
    victim.stall.set()
    until(victim.stalled.is_set)
    _ip(f"link set port{victim.number} nomaster")
    cut = time.monotonic()
    victim.resume.set()
    victim.make_calls(1)  # The one that was under way.
    victim.make_calls(2)
    healed = time.monotonic()
    _ip(f"link set port{victim.number} master switch")
    for host in (victim, other):
        host.make_calls(300)
    for host in (victim, other):
        host.stop.set()
        host.process.join(60)
        require(host.process.exitcode == 0, _BLOCKED, f"{host.process} did not finish")
    return cut, healed


def _measure(calls, cut, healed):
    def of(host):
        during = (call for call in calls if call["end"] > cut and call["start"] < healed)
        return [call for call in during if call["view"].startswith(host)]

    def longest(its_calls):
        return max(min(call["end"], healed) - max(call["start"], cut) for call in its_calls)

    victim, other = of("host2"), of("host3")
    wholly = [call for call in victim if cut < call["start"] and call["end"] < healed]
    closed = wholly and all(call["status"] in ("failed", "unknown") for call in wholly)
    require(closed, "a host that is cut off fails closed", wholly)
    require(longest(victim) < FAILS_WITHIN, "a host that is cut off fails in time", victim)
    failed = [call for call in other if call["status"] in ("failed", "unknown")]
    require(len(other) > 100 and not failed, "the other host carries on", failed[:3] or other)
    return {
        "seconds to fail": longest(victim),
        "calls of the other host": len(other),
        "its longest wait": longest(other),
    }
