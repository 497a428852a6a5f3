"""What an operator does to a ledger that is in use."""

import sqlite3
from contextlib import closing

import psycopg

from ccs_core.ledger import schema
from ccs_core.ledger.urls import sqlite_path


def back_up(url):
    """Returns a function that puts the ledger back as it is now, through the database itself."""
    if path := sqlite_path(url):
        kept = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(path)) as live:
            live.backup(kept)

        def put_back():
            with closing(sqlite3.connect(path)) as live, closing(kept):
                kept.backup(live)

        return put_back
    server, _, name = url.partition("?schema=")
    tables, dumps = [f"{name or 'ccs'}.{table}" for table in schema.TABLES], {}
    with psycopg.connect(server) as admin:
        for table in tables:
            with admin.cursor().copy(f"COPY {table} TO STDOUT") as dump:
                dumps[table] = b"".join(map(bytes, dump))

    def load():
        with psycopg.connect(server) as admin:
            admin.execute(f"TRUNCATE {', '.join(tables)}")
            for table, dump in dumps.items():
                with admin.cursor().copy(f"COPY {table} FROM STDIN") as loading:
                    loading.write(dump)

    return load


def read_every_file(folder):
    """As a backup or a search does. Closing a file drops the process's POSIX locks on it."""
    for path in folder.glob("ledger.db*"):
        try:
            path.open("rb").close()
        except FileNotFoundError:
            continue
