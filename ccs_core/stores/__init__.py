"""Guarding the stores that users have: which one it is, and the ways of writing to it.

Two ledgers on one store would miss each other's writes, so a store is first *claimed* (`claims`).
It gets a name, which starts its keys, and a ledger. On disk a `marker` beside it holds both, and
`homes` tells a copy from a move. On a server, `shared` and `schemas` do that work.

A write then comes in one of three ways:

    through us      `guarded`: we judge it, commit it, and call the user's `functions`
    past us         `declared`: a tool writes by itself while we hold the lock, and `in_place`
                    records that. A stale call gets a `trial`, and may be taken back
    to a list       `sequence`: a chat history, whose versions are its changes
"""
