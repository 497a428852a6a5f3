"""Whether a conversation's earlier tool calls may have read memory.

This is for frameworks whose saved state has no room for a note of ours. If the ledger has no view
for such a conversation, either its tools never touched memory, or the view is lost. The trace
tells which: a ledger that has seen a tool run without memory has no reason to doubt it.
"""

import json
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from ccs_core.concurrency import keep_off_loop
from ccs_core.ledger.ledger import Ledger

USED_MEMORY = "memory"
"""In the detail of a `tool-call` event."""

_RAN_WITHOUT_MEMORY = """SELECT 1 FROM {ccs}trace WHERE kind = 'tool-call'
    AND substr(detail, 1, ?) = ? AND detail NOT LIKE ? LIMIT 1"""

_without_memory: WeakKeyDictionary[Ledger, set[str]] = WeakKeyDictionary()


def ran_without_memory(ledger: Ledger, tool: str) -> None:
    """The first such call is saved at once: the conversation may go on in another process."""
    known = _without_memory.setdefault(ledger, set())
    if tool not in known:
        known.add(tool)
        keep_off_loop(lambda: ledger.trace.flush(wait=False))


def may_have_read(ledger: Ledger, tools: Iterable[str]) -> bool:
    known = _without_memory.setdefault(ledger, set())
    for tool in set(tools) - known:
        start = '{"tool":' + json.dumps(tool)
        if not ledger.database.rows(_RAN_WITHOUT_MEMORY, len(start), start, f'%"{USED_MEMORY}":%'):
            return True
        known.add(tool)
    return False
