"""Generated apps for any framework: wherever plain ends right, wrapped must too.

Agents share notes through the tools `read(key)`, `write(key, text)` and `add(key, fact)`. A seeded
schedule decides whose model answers next. The models never try again. Set `CCS_SEEDS` to run more.
"""

import os
import random
import threading

from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call, ScriptedModel
from ccs_core.conformance.world import facts

SEEDS = range(int(os.environ.get("CCS_SEEDS", "30")))
KEYS = ("plan", "todo")


class App:
    def __init__(self, seed):
        pick = self.pick = random.Random(seed)
        self.names = ["ana", "bob", "cy"][: pick.randint(1, 3)]
        self.options = pick.choice([{}, {}, {"session": "s"}, {"on_stale_write": "merge"}])
        self.start = {key: "fact-seed" for key in KEYS if pick.random() < 0.7}
        self.right = {key: facts(self.start.get(key)) for key in KEYS}
        self.schedule, self.errors, has_read = [], [], set()
        for turn in range(pick.randint(2, 8)):
            name, key = pick.choice(self.names), pick.choice(KEYS)
            kind = pick.choice(["read", "add", "add twice", "rewrite", "rewrite"])
            kind = "read" if kind == "rewrite" and (name, key) not in has_read else kind
            new = [f"fact-{chr(97 + turn)}{n}" for n in ("xy" if kind == "add twice" else "x")]
            has_read.update([(name, key)] if kind == "read" else [])
            self.right[key] = sorted(self.right[key] + ([] if kind == "read" else new))
            self.schedule.append((name, kind, key, new))
        self._turn, self._moved = 0, threading.Condition()

    def model(self, name, *, waits=True):
        """Unless it `waits` for its turns, the framework has to give them in the right order."""
        return ScriptedModel(self._script(name, waits), self.errors.append)

    def _script(self, name, waits):
        known = {}
        for turn, (who, kind, key, new) in enumerate(self.schedule):
            if who != name:
                continue
            with self._moved:
                assert self._moved.wait_for(lambda at=turn: self._turn == at or not waits, 60)
            if kind == "read":
                prompt = yield [Call("read", {"key": key})]
                known[key] = facts(prompt.results[0].partition("[memory]")[0])
            elif kind == "rewrite":
                known[key] += new
                yield [Call("write", {"key": key, "text": "\n".join(known[key])})]
            else:
                known.get(key, []).extend(new)
                yield [Call("add", {"key": key, "fact": fact}) for fact in new]
            with self._moved:
                self._turn += 1
                self._moved.notify_all()


def check(play):
    """`play(app, options)` returns the notes at the end. `options` is None for the plain run."""
    lost = []
    for seed in SEEDS:
        if not _ends_right(App(seed), play, None):
            lost.append(seed)
            continue
        with CoherenceAdapterCore("memory://") as core:
            app = App(seed)
            assert _ends_right(app, play, app.options | {"core": core}), (seed, app.schedule)
            assert (core.refused(), core.doctor().findings) == ([], []), (seed, app.schedule)
    assert 0 < len(lost) < len(SEEDS) / 2  # Most apps are compared, and races do happen.


def _ends_right(app, play, options):
    notes = play(app, options)
    assert app.errors == []
    return {key: facts(notes.get(key)) for key in KEYS} == app.right
