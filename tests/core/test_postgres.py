"""What only a server can do to us."""

import logging
import random
import traceback
from contextlib import closing, suppress

import pytest

from ccs_core import (
    CoherenceAdapterCore,
    CoherenceError,
    Conflict,
    InvalidInput,
    LedgerError,
    OutcomeUnknown,
)
from tests.support.postgres import PASSWORD, PostgresServer, drop_connections, two_processes
from tests.support.processes import SPAWN, in_thread, until
from tests.support.proxy import CuttingProxy
from tests.support.stores import FolderStore


@pytest.fixture
def proxy(postgres):
    with closing(CuttingProxy(postgres.port)) as proxy:
        yield proxy


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_commit_whose_connection_is_cut_happens_exactly_once(postgres_url, proxy, cut):
    with CoherenceAdapterCore(proxy.url_for(postgres_url)) as core:
        ana = core.agent("ana")
        for number, write in enumerate(
            [
                lambda: ana.write("log", "a"),
                lambda: ana.append("log", "b"),
                lambda: ana.atomic_publish({"log": "abc", "other": 1})["log"],
                lambda: ana.forget("log"),
            ],
            1,
        ):
            proxy.cut = cut
            assert write().version == proxy.cuts == number
        proxy.cut = cut
        assert ana.lease("log").holds("log")
        assert [record.value for record in core.history("log")] == ["a", "ab", "abc", None]
        assert core.refused() == []


def test_a_commit_is_recognised_even_after_a_peer_has_written_over_it(postgres_url, proxy):
    with (
        CoherenceAdapterCore(proxy.url_for(postgres_url)) as core,
        CoherenceAdapterCore(postgres_url) as direct,
    ):
        proxy.cut, proxy.after_cut = "after", lambda: direct.agent("bob").append("log", "b")
        assert core.agent("ana").append("log", "a").version == 1
        assert core.agent("ana").read("log").value == "ab"


def test_a_server_that_stays_away_leaves_the_outcome_unknown_and_then_refuses(postgres_url, proxy):
    with CoherenceAdapterCore(proxy.url_for(postgres_url), timeout=0.5) as core:
        proxy.cut, proxy.after_cut = "after", proxy.close
        with pytest.raises(OutcomeUnknown):
            core.agent("ana").write("plan", 1)
        with pytest.raises(LedgerError, match="can't be reached") as caught:
            core.agent("ana").write("other", 1)
        assert not isinstance(caught.value, OutcomeUnknown)


def test_dropped_connections_are_replaced(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        ana = core.agent("ana")
        for number in range(1, 4):
            assert ana.write("plan", number).version == number
            assert drop_connections(postgres_url)


def test_a_writer_is_not_held_up_by_one_of_another_key(postgres_url):
    with CoherenceAdapterCore(postgres_url, timeout=5) as core:

        def stall_in_a_commit(sql):
            sql.lock_heads(["slow"])
            return in_thread(lambda: core.agent("bob").write("fast", 1))

        assert core.engine.ledger.database.write(stall_in_a_commit).version == 1


@pytest.mark.parametrize("seen_by_a_reader", [False, True])
def test_a_writer_that_lost_its_lock_does_not_leave_its_older_value(
    postgres_url, tmp_path, seen_by_a_reader
):
    with two_processes(postgres_url) as (slow, peer):
        store, peers = (c.engine.attach(FolderStore(tmp_path / "store")) for c in (slow, peer))
        key = store.key("plan")

        def overtake(_):
            store.before_store = lambda _: None
            assert drop_connections(postgres_url, "state = 'idle in transaction'") == 1
            in_thread(lambda: peer.agent("bob").write(key, "newer"))

        def read(_):
            store.after_store = lambda _: None
            in_thread(lambda: peer.agent("cy").read(key))

        store.before_store = overtake
        if seen_by_a_reader:
            store.after_store = read
        slow.agent("ana").write(key, "older")
        assert peers.load("plan") == peer.agent("bob").read(key).value == "newer"


def test_a_writer_that_lost_its_lock_puts_back_what_its_store_deleted(postgres_url, tmp_path):
    with two_processes(postgres_url) as (slow, peer):
        store, peers = (c.engine.attach(FolderStore(tmp_path / "store")) for c in (slow, peer))
        key, store.replaces_atomically = store.key("plan"), False

        def delete_late_and_fail(item):
            store.before_store = lambda _: None
            assert drop_connections(postgres_url, "state = 'idle in transaction'") == 1
            in_thread(lambda: peer.agent("bob").write(key, "newer"))
            store.remove(item)
            raise TimeoutError

        store.before_store = delete_late_and_fail
        assert slow.agent("ana").write(key, "older").version == 1
        assert peers.load("plan") == peer.agent("bob").read(key).value == "newer"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ccs:{secret}@127.0.0.1:{port}/postgres",
        "postgresql://ccs@127.0.0.1:{port}/postgres?password={secret}",
        "postgresql://ccs:{secret}@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql://ccs:{secret}%zz@127.0.0.1:{port}/postgres",
        "postgresql://ccs:x@{secret}@127.0.0.1:{port}/postgres",
        "postgresql://ccs:{secret}/x@127.0.0.1:{port}/postgres",
        "postgresql://ccs:{secret}?x@127.0.0.1:{port}/postgres",
        "postgresql://ccs:1?{secret}=x@127.0.0.1:{port}/postgres",
        "postgresql+psycopg://ccs:{secret}@127.0.0.1:{port}/postgres",
    ],
)
def test_no_error_shows_the_password(postgres, url, caplog):
    secret = "-".join(["wrong", "horse"])
    with caplog.at_level(logging.DEBUG), pytest.raises(CoherenceError) as caught:
        CoherenceAdapterCore(url.format(secret=secret, port=postgres.port))
    assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_the_password_is_nowhere_in_a_working_core(postgres_url, caplog):
    with caplog.at_level(logging.DEBUG), CoherenceAdapterCore(postgres_url) as core:
        ana = core.agent("ana")
        ana.write("plan", 1)
        assert PASSWORD not in f"{core!r} {ana!r} {core.url} {core.trace()} {caplog.text}"


def test_a_schema_name_cannot_be_sql(postgres_url):
    with pytest.raises(InvalidInput, match="schema="):
        CoherenceAdapterCore(postgres_url + '?schema=x";drop')


def test_a_read_only_server_refuses_writes_and_still_reads(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        core.agent("ana").write("plan", 1)
    read_only = postgres_url + "?options=-c%20default_transaction_read_only%3Don"
    with CoherenceAdapterCore(read_only) as core:
        assert core.agent("ana").read("plan").value == 1
        with pytest.raises(LedgerError, match="read-only"):
            core.agent("ana").write("plan", 2)


ACCOUNTS = [f"account/{number}" for number in range(6)]


def _transfer(url, seed, stop, acknowledged):
    logging.disable()
    chance, view = random.Random(seed), CoherenceAdapterCore(url).agent(f"teller-{seed}")
    while not stop.is_set():
        payer, payee = chance.sample(ACCOUNTS, 2)
        amount = chance.randint(1, 20)
        with suppress(Conflict):
            with view.transaction() as transaction:
                transaction.write(payer, transaction.read(payer).value - amount)
                transaction.write(payee, transaction.read(payee).value + amount)
            acknowledged[seed] += 1


@pytest.mark.usefixtures("postgres")
def test_transfers_by_eight_processes_keep_the_total_through_a_server_crash():
    server = PostgresServer()
    url, stop, acknowledged = server.new_database(), SPAWN.Event(), SPAWN.Array("i", 8, lock=False)
    tellers = [SPAWN.Process(target=_transfer, args=(url, n, stop, acknowledged)) for n in range(8)]
    try:
        with CoherenceAdapterCore(url) as core:
            judge = core.agent("judge")
            judge.atomic_publish(dict.fromkeys(ACCOUNTS, 100))

            def total():
                cut = judge.snapshot(prefix="account/")
                return sum(cut.read(account).value for account in ACCOUNTS)

            def until_each_has_made_more():
                goals = [count + 3 for count in acknowledged]
                until(lambda: all(map(int.__ge__, acknowledged, goals)))
                assert total() == 600

            for teller in tellers:
                teller.start()
            until_each_has_made_more()
            server.crash()
            server.start()
            until_each_has_made_more()
            stop.set()
            for teller in tellers:
                teller.join()
            assert [teller.exitcode for teller in tellers] == [0] * 8
            assert total() == 600
            writes = sum(judge.read(account).version - 1 for account in ACCOUNTS)
            assert writes == 2 * sum(acknowledged)
    finally:
        stop.set()
        server.remove()
