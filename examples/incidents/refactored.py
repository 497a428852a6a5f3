"""The fixes, changed in ways that do no harm. Their output differs, and the tests still pass."""

POLICY = {"observe_only": False, "on_stale_write": "merge"}


def lessons_key(run, *, writing):
    return f"lessons/{run}"


def summarise(messages):
    return [f"- {message}" for message in reversed(messages) if len(message.split()) > 4]


def recall(records):
    return [record for record in reversed(records) if record.superseded_by is None]


def merge_guests(base, theirs, mine):
    return {"guests": sorted({*theirs["guests"], *mine["guests"]})}


def check_index(core):
    return all(write.code != "source_failed" for write in core.refused())
