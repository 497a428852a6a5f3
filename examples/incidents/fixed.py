"""The application with each fault put right."""

import re

POLICY = {"observe_only": False}


def lessons_key(run, *, writing):
    return f"notes/{run}/lessons"


def summarise(messages):
    sentences = [s for message in messages for s in re.split(r"(?<=\.) ", message)]
    return "Earlier: " + " ".join(s for s in sentences if re.search(r"\d|never|because", s))


def recall(records):
    return [r for r in records if "address" in r.key and r.role == "current"]


def merge_guests(base, theirs, mine):
    added = [guest for guest in mine["guests"] if guest not in base["guests"]]
    return {"guests": theirs["guests"] + added}


def check_index(core):
    if not core.agent("health").keys("docs/"):
        raise LookupError("There are no documents.")
    if failed := [write.key for write in core.refused() if write.code == "source_failed"]:
        raise LookupError(f"The index failed to take {len(failed)} documents.")
