"""Plain files as shared memory.

A `volume` is a folder whose managed files are keys. The `folder` is their source, so an editor's
save is just an outside edit. Two things are particular to files:

- One file has many names. `paths` turns "./notes/../MEMORY.md" and a link to it into one key, and
  `patterns` says which are managed.
- One text has many forms. The ledger holds `text` with "\\n" line ends and no byte order mark, so
  that a re-save in another form is no change. A write keeps the form that the file had.

`disk` replaces a file atomically, `watcher` notices edits, and `private` keeps secrets out.

Other people's tools write files themselves. `tools` are those that a user declares. `stock` knows
the frameworks' own, `places` finds their volumes from a pattern, and `stock_call` judges a call.
"""
