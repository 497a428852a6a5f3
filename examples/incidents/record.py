"""Run the faulty application for real, and export what happened. The models are scripted.

python -m examples.incidents.record [FOLDER]
"""

import logging
import sys
from contextlib import suppress
from pathlib import Path

from ccs_core import MISSING, CoherenceAdapterCore
from ccs_core.calls import Guard
from ccs_core.diagnose.export import export
from ccs_core.kit import Source
from ccs_core.views.view import trace_search
from examples.incidents import faulty


def wrong_key(core):
    """Lessons are saved under one key, and looked for under another."""
    lessons = "The staging database needs a warm-up query."
    core.agent("builder", session="run-7").write(faulty.lessons_key("run-7", writing=True), lessons)
    core.agent("reviewer", session="run-7").read(faulty.lessons_key("run-7", writing=False))


def lossy_summary(core):
    """A summary keeps the first sentence of each message."""
    messages = [
        "Let us plan the move. The budget is 4,500 euros.",
        "That sounds good. We chose the night window because traffic is lowest then.",
        "Thanks, noted.",
    ]
    planner = Guard(core=core).agent("planner", run="run-1")
    planner.before_model_call(messages)
    planner.before_model_call([faulty.summarise(messages), "What comes next?"])


def old_address(core):
    """Recall puts a superseded address into the prompt, beside the current one."""
    support = core.agent("support", session="run-1")
    support.write("customer/7/address/york", "Ship to 12 Mill Lane, York.")
    support.write("customer/7/language", "Write in English.")
    support.write(
        "customer/7/address/leeds",
        "Ship to 3 Canal Street, Leeds.",
        supersedes="customer/7/address/york",
    )
    shipping = Guard(core=core).agent("shipping", run="run-2")
    records = [core.history(key)[-1] for key in support.keys("customer/7/")]
    with shipping.showing():
        view, hits = core.current(), [record.key for record in faulty.recall(records)]
        trace_search(view, "customer/7/", hits)
        memory = [view.read(key).value for key in hits]
    shipping.before_model_call([*memory, "Print the label for order 118."], fresh=memory)


def lost_update(core):
    """The guard only observes, so a stale write goes over a peer's."""
    planner, security = (core.agent(name, session="run-1") for name in ("planner", "security"))
    planner.write("plan", "Freeze the branch\nRun the tests\n")
    security.write("plan", security.read("plan").value + "Rotate the API keys\n")
    planner.write("plan", "Freeze the branch\nRun the tests\nTag the release\n")


def lossy_merge(core):
    """A merge function lets the later writer's list replace the earlier one's."""
    first, second = (core.agent(name, session="run-1") for name in ("events", "outreach"))
    first.write("launch", {"guests": ["sales"]})
    guests = second.read("launch").value["guests"]
    first.write("launch", {"guests": [*guests, "legal"]})
    second.write("launch", {"guests": [*guests, "press"]})


class Index(Source):
    def __init__(self):
        super().__init__("index")
        self.texts, self.embedder_is_up = {}, True

    def load(self, item):
        return self.texts.get(item, MISSING)

    def store(self, item, value):
        if not self.embedder_is_up:
            raise ConnectionError("The embedder does not answer.")
        self.texts[item] = value

    def remove(self, item):
        del self.texts[item]

    def items(self, prefix):
        return [item for item in self.texts if item.startswith(prefix)]


def dead_embedder(core):
    """The embedder dies, a background save swallows the error, and the health check passes."""
    index = core.engine.attach(Index())
    for run, name, text in (
        ("run-1", "refunds", "Refunds take 5 days."),
        ("run-2", "returns", "Returns are free for 30 days."),
    ):
        librarian = core.agent("librarian", session=run)
        librarian.write(f"docs/{name}", text)
        with suppress(ConnectionError):
            librarian.write(index.key(name), text)
        index.embedder_is_up = False


INCIDENTS = {
    wrong_key: {},
    lossy_summary: {},
    old_address: {},
    lost_update: faulty.POLICY,
    lossy_merge: {"on_stale_write": faulty.merge_guests},
    dead_embedder: {},
}


def record(folder):
    for incident, options in INCIDENTS.items():
        with CoherenceAdapterCore("memory://", **options) as core:
            incident(core)
            export(core, folder / f"{incident.__name__}.jsonl", values=True)


if __name__ == "__main__":
    logging.disable()
    record(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
