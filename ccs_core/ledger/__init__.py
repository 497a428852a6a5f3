"""The database that all agents share: versions, leases, refusals, saved views and the trace.

It doesn't judge whether a write is stale. It makes sure that a write lands only on the version
that it was judged against. The SQL is written once, and runs on SQLite and PostgreSQL.

- `urls` opens a `ledger.Ledger`. `model` has its types, `schema` its tables, `commits` its write.
- `history`, `refusals`, `leases`, `saved_views`, `trace`, `texts` and `applies` each keep one kind
  of record. `retention` and `purges` remove old ones.
- `database` is what a back end provides. `sqlite*` and `postgres*` are the two back ends.
- `locks` has the key locks that order writes to a user's store. `systems` and `file_locks` have
  what differs between Linux, Windows and macOS.
- `witness` notices a restored ledger. `marker_file` says which ledger guards a store.

Ana and Bob both fetch the *head* of "plan", its current state, and get version 1. Each commits a
`Write` over that head. Bob's `UPDATE heads … WHERE version = 1` changes one row, and version 2
goes into the history in the same transaction. Ana's changes no row, so her commit raises `Moved`
and writes nothing. Her view then fetches the new head, and judges her write again.

Start at `model`, then read `Ledger.commit` and `commits.apply`.
"""

FOLDER = ".ccs"
"""Holds the default ledger, and a volume's marker."""
