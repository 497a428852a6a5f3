"""Real cores as simulated processes: one SQLite database, one store, one clock, all ours to pace.

Each call to the database, to a lock or to the store is one step of the schedule.
"""

from unittest import mock

from greenlet import getcurrent

from ccs_core import CoherenceAdapterCore, LedgerError
from ccs_core.ledger import schema
from ccs_core.ledger.model import Moved
from ccs_core.ledger.sqlite import Sqlite
from ccs_core.ledger.waiting import Line, Ticket
from ccs_core.sources.source import MISSING, Source
from tests.prove.scheduler import pause

LEDGER = "ledger"


class StoreDown(Exception):
    pass


class Stage:
    def __init__(self, **options):
        self.connection = Sqlite(None, 1)._connect()
        self.connection.create_function("julianday", 1, lambda _: 2460000 + self.days)
        self.connection.now = lambda: self.connection.rows("SELECT {now}")[0][0]
        self._options = options
        self._processes = {}
        self.days = 0
        self.locks = {}
        self.items = {}
        self.process("observer")

    def process(self, name):
        if name not in self._processes:
            self._processes[name] = Process(self, self._options)
        return self._processes[name]

    def reset(self, *, like_a_server, deletes_first):
        for table in schema.TABLES.keys() - {"meta"}:
            self.connection.execute(f"DELETE FROM {table}")
        self.days, self.locks, self.items = 0, {}, {}
        for process in self._processes.values():
            process.reset()
            process.database.unsettled_seconds = 60 if like_a_server else 0
            process.store.replaces_atomically = not deletes_first

    def drop_locks_of(self, actor):
        self.locks = {slot: holder for slot, holder in self.locks.items() if holder is not actor}

    def dump(self):
        rows = (self.connection.execute(f"SELECT * FROM {table}") for table in schema.TABLES)
        return repr([list(table) for table in rows])


class Process:
    def __init__(self, stage, options):
        self.database = _Database(stage)
        with mock.patch("ccs_core.ledger.urls._connect", return_value=self.database):
            self.core = CoherenceAdapterCore("memory://", **options)
        self.store = self.core.engine.attach(Store(stage))
        ledger = self.core.engine.ledger
        # What happens by the wall clock or by chance would make a schedule unrepeatable.
        ledger.trace.add = ledger.sweeper.tick = lambda _: None
        self.core.engine.queue.slow = float("inf")
        # All actors share one thread. The database's lock keeps them apart instead.
        ledger.locks.ticket = lambda _: Ticket(Line())
        ledger.locks.give_way = lambda _: None

    def reset(self):
        self.database.away = self.database.loses_reply = False
        self.store.reset()
        self.core.engine.ledger._recent.clear()
        self.core.engine.ledger.witness.newest = None
        self.core.engine.open_refusals._open.clear()
        self.core.engine.queue._busy.clear()
        self.core.engine.ledger.sweeper._long.clear()


class _Database(Sqlite):
    def __init__(self, stage):
        super().__init__(None, 1)
        self._idle.append(stage.connection)
        self._stage = stage
        self.away = self.loses_reply = False

    def read(self, work):
        self._step("read", reads=[LEDGER])
        return super().read(work)

    def write(self, work, **options):
        self._step("write", writes=[LEDGER])
        result = super().write(work, **options)
        if self.loses_reply:  # As on PostgreSQL: it committed, and the client runs it again.
            self.loses_reply = False
            pause("write again", writes=[LEDGER])
            with mock.patch.object(self._stage.connection, "again", True):
                return super().write(work, **options)
        return result

    def _step(self, label, **details):
        pause(label, **details)
        if self.away:
            raise LedgerError("The ledger can't be reached. Nothing was written.")

    def claim(self, slots):
        return _Claim(self, slots)

    def scrub(self, **_):
        pass

    def close(self):
        pass


class _Claim:
    def __init__(self, database, slots):
        self._step, self._stage, self._slots = database._step, database._stage, slots
        self._me = getcurrent()

    def try_lock(self):
        stage = self._stage
        for slot in self._slots:
            self._step("lock", writes=[slot], ready=lambda slot=slot: slot not in stage.locks)
            stage.locks[slot] = self._me
        return True

    def unlock(self):
        for slot in self._slots:
            if self._stage.locks.get(slot) is self._me:
                del self._stage.locks[slot]


class Store(Source):
    def __init__(self, stage):
        super().__init__("shop")
        self._stage = stage
        self.reset()

    def reset(self):
        self.fails = {}
        """Item → how its next `store` fails: "before" or "after" it acts, or "between" a delete
        and an add."""
        self.compares = False
        """Like a volume, look for an outside edit just before replacing an item."""
        self._loaded = {}

    def load(self, item):
        pause(f"load {item}", reads=[item])
        found = self._loaded[item] = self._stage.items.get(item, MISSING)
        return found

    def store(self, item, value):
        if not self.replaces_atomically:
            pause(f"delete {item}", writes=[item])
            self._stage.items.pop(item, None)
        pause(f"store {item}", writes=[item])
        items, failure = self._stage.items, self.fails.pop(item, None)
        held = items.get(item, MISSING)
        if self.compares and self._loaded.pop(item, held) != held:
            raise Moved
        if failure == "between" or value is MISSING:
            items.pop(item, None)
        elif failure != "before":
            items[item] = value
        if failure:
            raise StoreDown

    def remove(self, item):
        self.store(item, MISSING)

    def items(self, prefix):
        pause("list", reads=["x", "y"])
        return [item for item in self._stage.items if item.startswith(prefix)]
