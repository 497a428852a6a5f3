"""A long text, a page at a time, so that one read can't fill a model's context."""

import re

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import NOTICE, quote

PAGE = 60_000
"""Characters. Clients commonly cut a tool's result off at about 25,000 tokens."""

_PART = re.compile(r"[^\n]{0,10000}(?:\n|\Z)|[^\n]{5000,10000} |[^\n]{10000}")


def parts_of(text: str) -> list[str]:
    """Its lines, with their ends. A very long line comes in parts, which a page keeps whole."""
    return list(filter(None, _PART.findall(text)))


def pages_of(text: str) -> list[str]:
    pages: list[list[str]] = [[]]
    size = 0
    for part in parts_of(text) if len(text) > PAGE else [text]:
        if (size := size + len(part)) > PAGE:
            pages.append([])
            size = len(part)
        pages[-1].append(part)
    return ["".join(page) for page in pages]


def page_of(label: str, text: str, number: int) -> str:
    """A text that fits one page is returned as it is."""
    pages = pages_of(text)
    if not 1 <= number <= len(pages):
        has = "one page" if len(pages) == 1 else f"pages 1 to {len(pages)}"
        raise InvalidInput(f"{quote(label)} has {has}, and no page {number}.")
    if len(pages) == 1:
        return text
    page = pages[number - 1].removesuffix("\n")
    first = sum(earlier.count("\n") for earlier in pages[: number - 1]) + 1
    last = first + page.count("\n")
    said = f"{NOTICE} Those were lines {first} to {last}, page {number} of {len(pages)}."
    more = f" For more, ask for page {number + 1}." if number < len(pages) else ""
    return f"{page}\n{said}{more}"
