"""How much of a memory file Claude Code puts into a prompt by itself, and what it adds to one."""

import re
from pathlib import PurePosixPath

from ccs_adapters.claude_code.places import INDEX
from ccs_core.protocol.formats import front_matter
from ccs_core.protocol.wording import NOTICE, quote

_INDEX_LINES, _INDEX_BYTES = 200, 25_000
_INSTRUCTION_BYTES = 4 << 20
_COMMENT = re.compile(r"^[ \t]*<!--.*?-->[ \t]*\n?", re.DOTALL | re.MULTILINE)
_STAMP = re.compile(r"^[ \t]*modified:.*\n", re.MULTILINE)


def loaded_part(name: str, text: str) -> tuple[str, str]:
    """What is loaded, and what a limit cuts off. Comments are in neither."""
    file = PurePosixPath(name).name
    if file == INDEX:
        head = front_matter(text)
        text = _COMMENT.sub("", text[head.end() :] if head else text)
        start = "".join(text.splitlines(keepends=True)[:_INDEX_LINES])
        start = start.encode()[:_INDEX_BYTES].decode(errors="ignore")
        return start, text[len(start) :].strip()
    if file.startswith("CLAUDE.") and len(text.encode()) > _INSTRUCTION_BYTES:
        return "", text
    return _COMMENT.sub("", text), ""


def past_the_limit(name: str, text: object, before: object = "") -> str | None:
    """Words for a file that has outgrown what is loaded, unless it has just been made shorter."""
    cut, was_cut = (loaded_part(name, t)[1] if isinstance(t, str) else "" for t in (text, before))
    if cut in was_cut:
        return None
    if PurePosixPath(name).name != INDEX:
        return f"{NOTICE} {quote(name)} is over 4 MiB, so Claude Code won't load it. Shorten it."
    first, *rest = cut.split("\n")
    return (
        f"{NOTICE} {quote(name)} is longer than what Claude Code loads of a memory index, which is "
        f"{_INDEX_LINES} lines or 25 KB. A new session won't see its last {len(rest) + 1:,} lines, "
        f"from {quote(first)} on. Move details into topic files, and keep one line for each here."
    )


def without_stamp(text: str) -> str:
    """Claude Code notes the time of each of its writes in the front matter, as `modified:`."""
    head = front_matter(text)
    return _STAMP.sub("", head[0]) + text[head.end() :] if head else text
