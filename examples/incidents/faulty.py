"""The application as it was when the incidents were recorded. Each part has one fault."""

POLICY = {"observe_only": True}  # Left on after the trial period.


def lessons_key(run, *, writing):
    return f"notes/{run}/lessons" if writing else f"notes/lessons/{run}"


def summarise(messages):
    return "Earlier: " + " ".join(message.split(". ")[0] + "." for message in messages)


def recall(records):
    return [record for record in records if "address" in record.key]


def merge_guests(base, theirs, mine):
    return {**theirs, **mine}


def check_index(core):
    if not core.agent("health").keys("docs/"):
        raise LookupError("There are no documents.")
