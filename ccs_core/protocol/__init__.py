"""The rules, with no I/O. Start at `seen`, which says when a write is stale."""
