"""The rules of shared memory, as functions on plain data. Nothing here does I/O or reads a clock.

Versions decide whether a write is stale. Content decides only what to do about it.

- `values`, `unkept`, `records` and `errors` are the types that every floor above uses.
- `seen` is what one view knows of one key, and how reads and writes change that.
- `diff` and `merge` compare and merge values. `merge_files` goes by a file's keys, for the
  `formats` that have any. `edits` appends to and edits values.
- `pieces` and `shown` tell which parts of a file a model has seen, as when it came in `pages`.
- `statements` cuts a value into clauses, and `changes` asks whether a value holds a change.
  With those, `repair` judges the write after a refusal, `outcomes` whether a refused change was
  saved in the end, `peek` a write that follows a tool's own read, and `tool_edits` one that a
  declared tool has made by itself.
- `wording` and `repair_wording` are what a model is told.
- `item_changes` describes a change to a chat history, and `facts` what a summary dropped.

Ana reads "milk" at version 1, so her view holds `Seen(version=1)`. Bob writes "milk, eggs" as
version 2. Ana's "milk, tea" rests on version 1, so it is stale and is refused. `repair.propose`
merges the three values into "milk, eggs, tea", which the refusal shows her. When she writes that,
`repair.is_repair` finds Bob's "eggs" in it, and it passes without another read.

Start at `seen`, then read `repair`. `ccs_core.views.judge` is where these rules are applied.
"""
