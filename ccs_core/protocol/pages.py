"""A long text, a page at a time, so that one read can't fill a model's context."""

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import NOTICE, quote

PAGE = 60_000
"""Characters. Clients commonly cut a tool's result off at about 25,000 tokens."""


def page_of(label: str, text: str, number: int) -> str:
    """A text that fits one page is returned as it is. A page ends with a line, if one is in it."""
    starts = [0]
    while len(text) - starts[-1] > PAGE:
        end = starts[-1] + PAGE
        starts.append(text.rfind("\n", starts[-1] + PAGE // 2, end) + 1 or end)
    if not 1 <= number <= len(starts):
        pages = "one page" if len(starts) == 1 else f"pages 1 to {len(starts)}"
        raise InvalidInput(f"{quote(label)} has {pages}, and no page {number}.")
    if len(starts) == 1:
        return text
    page = text[starts[number - 1] : (*starts, None)[number]].removesuffix("\n")
    more = f" For more, ask for page {number + 1}." if number < len(starts) else ""
    return f"{page}\n{NOTICE} That was page {number} of {len(starts)}.{more}"
