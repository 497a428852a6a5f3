"""A file's bytes as clean text, and back again in the form that the file had.

Clean text has no byte order mark, and ends its lines with "\\n". It is what the ledger keeps, so a
change of encoding or of line ends alone takes no version and makes nobody stale.
"""

import codecs
import re
from collections import Counter
from contextlib import suppress

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.wording import quote

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_LINE_END = re.compile(r"\r\n|\r|\n")


_USE = "Save it as UTF-8, or use its bytes."


class NotText(InvalidInput):
    @property
    def cause(self) -> str:
        """Without the advice, which is for code."""
        return str(self).removesuffix(f" {_USE}")


def clean(text: str) -> str:
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def content_of(raw: bytes) -> str | bytes:
    """Clean text if the bytes are text, and otherwise the bytes."""
    text = _decode(raw)
    return raw if text is None else clean(text)


def normalised(name: str, value: object) -> str | bytes:
    """What a file will hold once `value` is written to it."""
    if isinstance(value, bytes | bytearray | memoryview):
        return content_of(bytes(value))
    if not isinstance(value, str):
        raise InvalidInput(
            f"A file holds text or bytes, so {quote(name)} can't take {type(value).__name__}. "
            "For JSON, write json.dumps(value)."
        )
    may_be_unfit = "\0" in value or not value.isascii()
    if may_be_unfit and (found := re.search("[\0\ud800-\udfff]", value)):
        raise InvalidInput(
            f"The text for {quote(name)} has the character {found[0]!a}, which no text file can "
            "hold. Remove it, or write bytes."
        )
    return clean(value)


def as_text(name: str, content: str | bytes) -> str:
    """Raises `InvalidInput`, with the cause, for content that `content_of` left as bytes."""
    if isinstance(content, str):
        return content
    mark, encoding = _encoding_of(content)
    body = content[len(mark) :]
    guess = "It may be binary, or UTF-16 without a byte order mark"
    try:
        before, _, _ = body.decode(encoding).partition("\0")
        found = "a NUL character"
    except UnicodeDecodeError as error:
        before, found = body[: error.start].decode(encoding), f"the byte {body[error.start]:#04x}"
        if mark:
            guess = "It may be cut short, or have had text in another encoding added"
        elif b"\0" not in body:
            guess = "It may be in a legacy encoding such as Windows-1252"
    line = clean(before).count("\n") + 1
    wanted = encoding[:6].upper()
    raise NotText(f"{quote(name)} is not {wanted} text: line {line} has {found}. {guess}. {_USE}")


def rendered(content: str | bytes, old: bytes | None, given: object = None) -> bytes:
    """The bytes for a file that held `old`. `given` is what the caller passed, before cleaning."""
    if isinstance(content, bytes):
        return content
    if isinstance(given, bytes | bytearray | memoryview) and content_of(bytes(given)) == content:
        return bytes(given)
    wanted = given if isinstance(given, str) and clean(given) == content else content
    before = _decode(old) if old else None
    if not old or before is None:
        return wanted.encode()
    if clean(before) == content:
        return old
    mark, encoding = _encoding_of(old)
    model = before if "\n" in before or "\r" in before else wanted
    return mark + _with_line_ends(content, model).encode(encoding)


def _encoding_of(raw: bytes) -> tuple[bytes, str]:
    if raw[:1] not in b"\0\xef\xfe\xff":  # No mark starts so.
        return b"", _MARKS[b""]
    return next(item for item in _MARKS.items() if raw.startswith(item[0]))


def _decode(raw: bytes) -> str | None:
    mark, encoding = _encoding_of(raw)
    try:
        text = raw[len(mark) :].decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _with_line_ends(text: str, model: str) -> str:
    """A line that `model` has too keeps its end. The others get the end that is most common."""
    if "\r" not in model:
        return text
    old_ends = _LINE_END.findall(model)
    counts = Counter(old_ends)
    usual = counts.most_common(1)[0][0]
    if len(counts) > 1:
        from ccs_core.protocol.diff import TooCostly, hunks  # Most hook calls never need it.

        with suppress(TooCostly):
            *lines, last = text.split("\n")
            ends = old_ends.copy()
            for hunk in reversed(hunks(clean(model).split("\n")[:-1], lines)):
                ends[hunk.start : hunk.end] = [usual] * (hunk.new_end - hunk.new_start)
            mixed = "".join(line + end for line, end in zip(lines, ends, strict=True)) + last
            if clean(mixed) == text:  # A "\r" before an empty line's "\n" would swallow that line.
                return mixed
    return text.replace("\n", usual)
