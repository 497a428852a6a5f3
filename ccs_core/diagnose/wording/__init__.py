"""The doctor's guesses about wording. Nothing here runs on the write path.

- `terms` turns a sentence into its word stems, names and numbers, so that "$2.5k by Oct 6th" and
  "2,500 dollars by 6 October" have the same specifics.
- `facts` picks the sentences of a text that are worth remembering.
- `matcher` looks for each fact in a summary, and says how sure it is of those that it can't find.
  `entailment` does that with a small local model instead.
- `tasks` reads to-do lists, and `owners` tells whose a key is. `keys` compares two spellings of a
  key, and `near_keys` finds the pairs to compare.

Each tells a sure answer from a guess. The doctor reports the first as a finding, and the second
as a suspicion.
"""
