"""Keeping a user's store in step with the ledger.

A *source* is a store of named items that someone else owns: a folder, a table, a framework's
memory. The store keeps the data, and the ledger keeps a version number and a hash for each item.
Since nothing can commit to both at once, a write goes to the ledger first:

    ledger: v1 "a"                       store: "a"     in step
    ledger: v2 "b", store had "a"        store: "a"     committed, so the write can't be lost
    ledger: v2 "b", store had "a"        store: "b"     applied
    ledger: v2 "b"                       store: "b"     marked

Whoever comes after a crash looks at the store. "a" means apply, "b" means mark, and anything else
is an outside edit. `source` has the interface and `write_through` the mechanism. `addresses` lets
a command find a store again.
"""
