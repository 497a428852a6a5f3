"""Finding out what happened to memory, and putting it right, from what the ledger has recorded.

`diagnostics` has the core's methods for all of this, and imports each part when it is first used.

- What went wrong? `doctor` passes the values and the trace once through `rules/`. They report to a
  `casebook`, which groups their reports into `findings` and suspicions. `wording/` has the guesses
  about words. `why` follows one fact to a prompt.
- Can it be undone? A rule may attach `mends` to a finding, which `undo` applies.
- Does it work now? `health` runs `checks`, and watches the user's `hooks`. `audit` compares the
  ledger with the wrapped stores, and `restore` writes an old or refused value again.
- Can it be studied elsewhere? `incident` takes a stretch of the trace, and `export` saves it.
  `replay/` runs it again offline, `report/` draws it, and `spans` gives events to OpenTelemetry.

The rules read only `evidence.Evidence`. A ledger and an exported incident both provide that.

Ana writes "user/prefs". Bob reads "users/prefs" and finds nothing. From those two events
`rules.keys` notes one key as written but unread, and the other as missed. After the last event it
asks `wording.keys`, which calls the difference a typo, and so it reports a `key-mismatch` finding.

Start at `doctor`, then read `rules/rule.py` and one rule, such as `rules/keys.py`.
"""
