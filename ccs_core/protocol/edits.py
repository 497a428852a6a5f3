"""`append` and `edit`: changes that are worked out from the current value."""

from difflib import get_close_matches
from typing import Any

from ccs_core.protocol.errors import EditMismatch, InvalidInput
from ccs_core.protocol.records import Version
from ccs_core.protocol.wording import clip, quote, quoted_block

_AROUND = 3
_SEARCHED_LINES = 5_000


def appended(current: Version, addition: Any) -> Any:
    """Text and bytes are joined. A list is extended by a list, and gains anything else."""
    value = current.payload.plain()
    if not current.payload.exists:
        value = type(addition)() if type(addition) in (str, bytes) else []
    if isinstance(value, list):
        return value + (list(addition) if isinstance(addition, list | tuple) else [addition])
    if isinstance(value, str | bytes) and isinstance(addition, type(value)):
        return value + addition  # type: ignore[operator]
    raise InvalidInput(
        f"Can't append {type(addition).__name__} to {quote(current.key)}, "
        f"which holds {type(value).__name__}. Append text to text, or items to a list."
    )


def as_line(content: object, *, after: str | None) -> str:
    """What to add to a text for `content` to be a line of its own."""
    if not isinstance(content, str):
        raise InvalidInput(f"A line is text, not {type(content).__name__}.")
    start = "\n" if after and not after.endswith("\n") else ""
    return start + content.removesuffix("\n") + "\n"


def line_appended(current: Version, line: str) -> Any:
    """A list gains it as an item."""
    if current.payload.structured:
        return appended(current, line)
    text = current.payload.plain()
    return appended(current, as_line(line, after=text if isinstance(text, str) else None))


def edited(current: Version, old: str, new: str, *, label: str) -> str:
    """Replace the one place where `old` stands."""
    if not (isinstance(old, str) and isinstance(new, str) and old):
        raise InvalidInput("An edit needs the text to replace, and the text to put in its place.")
    text = current.payload.plain() if current.payload.exists else ""
    if not isinstance(text, str):
        raise InvalidInput(f"Only text can be edited; {quote(label)} holds {type(text).__name__}.")
    first = text.find(old)
    if first >= 0 and text.find(old, first + 1) < 0:
        return text.replace(old, new)
    if not current.payload.exists:
        problem = "does not exist."
    elif first >= 0:
        problem = "has that text more than once. Include more of what surrounds it."
    else:
        problem = "no longer has that text. Make your edit against what is there now."
    around = _around(text, old)
    raise EditMismatch(
        f"Not saved: {quote(label)} (version {current.version}) {problem}"
        + (quoted_block("The current text there", around) if around else ""),
        key=current.key,
        current_version=current.version,
        writer=current.writer,
        diff=around,
    )


def _around(text: str, wanted: str) -> str:
    lines = [clip(line, 200) for line in text.splitlines()]
    targets = [clip(line, 200) for line in wanted.splitlines() if line.strip()]
    exact = (i for target in targets[:20] for i, line in enumerate(lines) if target in line)
    centre = next(exact, None)
    if centre is None and targets:
        close = get_close_matches(targets[0], lines[:_SEARCHED_LINES], n=1, cutoff=0.5)
        centre = lines.index(close[0]) if close else None
    centre = centre or 0
    return "\n".join(lines[max(0, centre - _AROUND) : centre + _AROUND + 1])
