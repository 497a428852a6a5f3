"""How to undo one piece of damage. Each builds on the key's current value, so later writes stay."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ccs_core.diagnose import cuts
from ccs_core.ledger.model import Head
from ccs_core.protocol.file_values import with_text
from ccs_core.protocol.item_changes import PutBack
from ccs_core.protocol.values import Payload, encode
from ccs_core.views.engine import Engine

Path: TypeAlias = tuple[str, ...]


class Unmendable(Exception):
    """Its text says why, and what to do by hand."""


@dataclass(frozen=True)
class Revert:
    """Take back the change from version `good` to version `bad`."""

    key: str
    good: int
    bad: int
    exactly: bool = False
    """Otherwise the lines that version `bad` added to a text stay, after the old ones."""

    def applied_to(self, engine: Engine, now: Head) -> Payload:
        from ccs_core.views.repairs import repair_of  # Slow to import.

        good, bad = (kept(engine, self.key, version) for version in (self.good, self.bad))
        if now.payload.digest == good.digest:
            return good
        whole, stump, text = map(cuts.readable, (good, bad, now.payload))
        is_text = isinstance(whole, str) and isinstance(text, str) and not cuts.is_json(whole)
        is_text = is_text and not self.exactly and good.kind != "bytes"
        stump = stump if isinstance(stump, str) else ""
        if is_text and (text.startswith(stump) or not whole.startswith(stump)):
            return self._with_text(engine, now, cuts.rejoined(whole, stump, text))
        if now.payload.digest == bad.digest:
            return good
        if now.payload.exists and (merged := repair_of(engine, bad, now, good)):
            return merged
        if is_text:
            return self._with_text(engine, now, cuts.rejoined(whole, stump, text))
        raise Unmendable(f"what was written since doesn't merge with version {self.good}")

    def _with_text(self, engine: Engine, now: Head, text: str) -> Payload:
        like = now.payload if now.payload.structured else kept(engine, self.key, self.good)
        return engine.keyspace.encode(self.key, with_text(like, text))


@dataclass(frozen=True)
class SetFields:
    """Give fields their values back, unless they have been set again since version `bad`."""

    key: str
    bad: int
    values: Mapping[Path, Any]

    def applied_to(self, engine: Engine, now: Head) -> Payload:
        from ccs_core.views.repairs import encoded_like

        record, damaged = record_of(now.payload), record_of(kept(engine, self.key, self.bad))
        if record is None or damaged is None:
            raise Unmendable("it no longer holds a record")
        for (*parents, name), value in self.values.items():
            if field_at(record, (*parents, name)) == field_at(damaged, (*parents, name)):
                inner = record
                for parent in parents:
                    inner[parent] = inner.get(parent) or {}
                    if not isinstance(inner := inner[parent], dict):
                        raise Unmendable(f"its field {parent!r} has another form now")
                inner[name] = value
        if now.payload.structured:
            return encoded_like(engine, self.key, now.payload, record)
        old = now.payload.plain()
        text = json.dumps(record, ensure_ascii=False, indent=2 if "\n" in old.strip() else None)
        return engine.keyspace.encode(self.key, text + "\n" * old.endswith("\n"))


@dataclass(frozen=True)
class Redirect:
    """Write to `key` what version `bad` of the key `wrong` was given in its place."""

    key: str
    wrong: str
    bad: int

    def applied_to(self, engine: Engine, now: Head) -> Payload:
        value = kept(engine, self.wrong, self.bad)
        if now.payload.exists and now.payload.digest != value.digest:
            record, stray = record_of(now.payload), record_of(value)
            written = engine.ledger.version(self.wrong, self.bad)
            if not (record and stray and written and (written.at or 0) > (now.at or 0)):
                raise Unmendable("it has been written since")
            return SetFields(self.key, now.version, dict(fields_of(stray))).applied_to(engine, now)
        return value


@dataclass(frozen=True)
class Refill:
    """Put items back into a chat history, which does so itself when it is next opened."""

    key: str
    items: PutBack

    def applied_to(self, engine: Engine, now: Head) -> Payload:
        return encode(self.items.value(), engine.policy.limits)


Mend: TypeAlias = Revert | SetFields | Redirect | Refill


def kept(engine: Engine, key: str, version: int) -> Payload:
    if (payload := engine.ledger.payload(key, version)) is None:
        raise Unmendable(f"version {version} was purged, or is past the ledger's retention")
    return payload


def record_of(payload: Payload | None) -> dict[str, Any] | None:
    """The value if it is a JSON object, also where a file holds that as text."""
    if payload is None or not payload.kept or payload.data.lstrip()[:1] != b"{":
        return None
    try:
        found = json.loads(payload.data)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def fields_of(record: Mapping[str, Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each innermost field. A list counts as one."""
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield from fields_of(value, (*path, name))
        else:
            yield (*path, name), value


def field_at(record: Any, path: Path) -> Any:
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record
