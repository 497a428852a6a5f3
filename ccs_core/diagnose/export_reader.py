"""Reading an export back. The file may have been edited or cut short, so each line is checked."""

import base64
import codecs
import io
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ccs_core.diagnose.incident import Content, Incident, KeptRefusal, KeptVersion
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Event, Role
from ccs_core.protocol.values import Limits, Payload, encode

FORMAT = 1
NO_LIMITS = Limits(key_bytes=2**30, value_bytes=2**40, nesting=900, commit_keys=2**30)
"""The ledger that took these keys and values may have had its limits raised."""

_Name = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Key = Annotated[_Name, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Time = Annotated[float, Field(ge=0, lt=2**37)]


class _Line(BaseModel):
    """Unknown fields are ignored, so that a later release may add some within a format."""

    model_config = ConfigDict(strict=True)


class _Header(_Line):
    values: bool


class _End(_Line):
    records: _Count


class _Detail(_Line):
    """The fields that the doctor or a replay computes with."""

    op: _Key = ""
    code: _Name = ""
    text: str | None = None
    hook: str = ""
    agent: str | None = None
    tool: str = ""
    via: str = ""
    role: Role = "current"
    superseded_by: _Name | None = None
    hits: list[_Key] = []
    over: _Count = 0
    found: _Count | str | list[str] = 0
    tokens: _Count = 0


class _Event(_Line):
    at: _Time
    kind: _Key
    agent: _Name
    run: _Name
    key: _Name | None = None
    version: _Count | None = None
    rested_on: _Count | None = None
    detail: _Detail = _Detail()


class _Valued(_Line):
    key: _Key
    writer: _Name
    holds: Literal["text", "bytes", "json", "absent", "purged"]
    content: _Count
    value: Any = None


class _Version(_Valued):
    version: Annotated[_Count, Field(gt=0)]
    commit: str
    role: Role = "current"
    superseded_by: _Name | None = None


class _Refusal(_Valued):
    id: _Key
    op: _Key
    code: _Key
    run: _Name
    at: _Time
    rested_on: _Count | None = None
    current_version: _Count


class _Text(_Line):
    id: str
    before: list[Any]
    after: list[Any]


def load(path: str | os.PathLike[str]) -> Incident:
    try:
        return parse(Path(path).read_bytes(), os.fspath(path))
    except OSError as error:
        raise InvalidInput(f"Can't read {os.fspath(path)}: {error.strerror}.") from error


def parse(data: bytes, name: str = "The export") -> Incident:
    """Raises `InvalidInput`, naming the line and the fault, for anything but a whole export."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`.
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(
            f"{name} is not UTF-8 text, at byte {error.start:,}. Is it compressed, or cut short?"
        ) from None
    reader = _Reader()
    numbered = [pair for pair in enumerate(io.StringIO(text, newline=None), 1) if pair[1].strip()]
    for number, line in numbered:
        try:
            reader.take(line)
        except (ValueError, RecursionError, InvalidInput) as error:
            cut = isinstance(error, json.JSONDecodeError) and not line.endswith("\n")
            if cut and line.lstrip().startswith("{") and not reader.ended:
                break
            raise InvalidInput(f"{name}, line {number}: {_fault(error)}") from None
    if not numbered:
        raise InvalidInput(f"{name} is empty.")
    if not reader.ended:
        raise InvalidInput(
            f"{name} is truncated: it stops at line {numbered[-1][0]}, before its end line. "
            "Copy or export it again."
        )
    return reader.incident()


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"field {'.'.join(map(str, first['loc']))!r} is wrong. {first['msg']}."
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg}, column {error.pos + 1}). Each line must be one object."
    return "it is nested too deeply." if isinstance(error, RecursionError) else str(error)


class _Reader:
    def __init__(self) -> None:
        self.ended = False
        self._header: _Header | None = None
        self._events: list[Event] = []
        self._versions: dict[tuple[str, int], KeptVersion] = {}
        self._refusals: list[KeptRefusal] = []
        self._texts: list[KeptText] = []

    def incident(self) -> Incident:
        values = bool(self._header and self._header.values)
        return Incident(self._events, self._versions, self._refusals, self._texts, values)

    def take(self, line: str) -> None:
        fields = json.loads(line)
        type_ = fields.get("type") if isinstance(fields, dict) else None
        if self.ended:
            raise InvalidInput("there is more after the end line. Were two exports joined?")
        if self._header is None:
            self._header = _header(fields if type_ == "ccs-export" else None)
        elif type_ == "event":
            self._events.append(_event(fields))
        elif type_ == "version":
            v = _Version.model_validate(fields)
            if (v.key, v.version) in self._versions:
                raise InvalidInput(f"version {v.version} of {v.key!r} is there twice.")
            self._versions[v.key, v.version] = KeptVersion(
                v.key, v.version, v.commit, v.writer, v.role, v.superseded_by, self._content(v)
            )
        elif type_ == "refused":
            r = _Refusal.model_validate(fields)
            about = r.model_dump(include=set(KeptRefusal._fields) - {"content"})
            self._refusals.append(KeptRefusal(**about, content=self._content(r)))
        elif type_ == "text":
            t = _Text.model_validate(fields)
            if not all(isinstance(message, str) for message in t.before + t.after):
                raise InvalidInput("'before' and 'after' must be lists of texts.")
            self._texts.append(KeptText(t.id, t.before, t.after))
        elif type_ == "end":
            self._end(_End.model_validate(fields).records)
        else:
            raise InvalidInput("expected an object of type event, version, refused, text or end.")

    def _end(self, stated: int) -> None:
        found = sum(map(len, (self._events, self._versions, self._refusals, self._texts)))
        if found != stated:
            raise InvalidInput(
                f"the export was written with {stated:,} records and now has {found:,}. "
                "Lines were lost or added."
            )
        self.ended = True

    def _content(self, line: _Valued) -> Content:
        if line.holds in ("absent", "purged") or not (self._header and self._header.values):
            return Content(line.holds, line.content)
        return Content(line.holds, line.content, _payload(line.holds, line.value))


def _header(fields: dict[str, Any] | None) -> _Header:
    if fields is None:
        raise InvalidInput("this is not the header that `ccs export` writes first.")
    number = fields.get("format")
    if type(number) is not int or number < 1:
        raise InvalidInput(f"field 'format' must be a whole number, not {number!r:.40}.")
    if number > FORMAT:
        raise InvalidInput(
            f"the export has format {number}, and this version of ccs-adapters reads format "
            f"{FORMAT}. Upgrade to read it."
        )
    return _Header.model_validate(fields)


def _event(fields: dict[str, Any]) -> Event:
    e = _Event.model_validate(fields)
    if e.kind in ("read", "write", "forget") and (not e.key or e.version is None):
        raise InvalidInput(f"a {e.kind} needs a key and a version.")
    detail = fields.get("detail", {})
    return Event(e.at, e.kind, e.agent, e.run, e.key, e.version, e.rested_on, detail)


def _payload(kind: str, text: object) -> Payload:
    if not isinstance(text, str):
        raise InvalidInput(
            "field 'value' must be text, since the header says that there are values."
        )
    try:
        if kind == "bytes":
            return encode(base64.b64decode(text, validate=True), NO_LIMITS)
        return encode(text if kind == "text" else json.loads(text), NO_LIMITS)
    except ValueError:
        form = "base64" if kind == "bytes" else kind
        raise InvalidInput(f"field 'value' is not valid {form}.") from None
