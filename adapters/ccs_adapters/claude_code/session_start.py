"""The files that Claude Code puts into a prompt at the start, and again after a compaction."""

from collections.abc import Iterable, Iterator

from ccs_adapters.claude_code.conversation import Conversation
from ccs_adapters.claude_code.loading import loaded_part, past_the_limit
from ccs_core.protocol.diff import diff
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.seen import EVERYTHING, Seen, Sight, after_read
from ccs_core.protocol.wording import NOTICE, quote, quoted_block

_DIFFS = 4


def started(conversation: Conversation, loaded: Iterable[str]) -> Iterator[str]:
    """They count as read, as far as they are loaded. Yields words on what a limit cuts off."""
    files = conversation.files
    for key in loaded:
        head, name = files.engine.keyspace.head(key), files.name(key)
        if (text := text_of(head.payload)) is not None:
            sight = conversation.sight_of(head, loaded_part(name, text)[0], before=None)
            conversation.turns.show({key: after_read(None, head.version, sight)})
            conversation.note_loaded({key: Seen(head.version)})
            conversation.trace_read(key, head.version, sight)
            yield from filter(None, [past_the_limit(name, text)])


def compacted(conversation: Conversation, reloaded: Iterable[str]) -> Iterator[str]:
    """What Claude had read is gone, and what is put back may be the copy from the start.

    Yields words on each file of which it may now have an old copy.
    """
    files, turns, at_start = conversation.files, conversation.turns, conversation.loaded()
    turns.begin()
    conversation.pass_over_stamps()
    changes, reloaded, told = {}, set(reloaded), 0
    for key, seen in sorted(turns.shown.items()):
        head = files.engine.keyspace.head(key)
        copy = at_start[key].version if key in reloaded and key in at_start else seen.version
        sight: Sight | None = Sight(seen.version, EVERYTHING, seen.sight.since if seen.sight else 0)
        if copy == head.version and key in reloaded:
            text = loaded_part(files.name(key), text_of(head.payload) or "")[0]
            sight = conversation.sight_of(head, text, before=None)
        elif copy != head.version and head.payload.exists:
            told, seen = told + 1, seen._replace(told=head.version)
            yield _old_copy(conversation, key, copy, with_diff=told <= _DIFFS)
        else:  # A notice of its deletion may have been summarised away.
            seen = seen._replace(told=0)
        changes[key] = seen._replace(sight=sight)
    turns.show(changes)


def _old_copy(conversation: Conversation, key: str, copy: int, *, with_diff: bool) -> str:
    files = conversation.files
    ledger = files.engine.ledger
    before = None if ledger.tombstones(key, after=copy) else ledger.payload(key, copy)
    changes = diff(before, ledger.head(key).payload).text if before and with_diff else ""
    return (
        f"{NOTICE} {quote(files.name(key))} has changed since this session got it, and the copy "
        "that is put back after a compaction may be the old one. Read it again before you use it."
    ) + (quoted_block("What changed", changes) if changes else "")
