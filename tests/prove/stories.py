"""Generated stories of models that meet refusals and do as they please, judged by how they end.

One key holds a counter and some facts. Each move is one model turn of one agent. No agent ever
means to drop a fact or an increment: it only obeys badly.
"""

import json
import re
from dataclasses import dataclass, field

from hypothesis import given
from hypothesis import strategies as st

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard, memory_tools

KEY = "notes"
FORMS = {
    "lines": lambda count, facts: "".join(f"{line}\n" for line in [f"count={count}", *facts]),
    "prose": lambda count, facts: " ".join(f"{one}." for one in [f"count={count}", *facts]),
    "json": lambda count, facts: json.dumps({"count": count, "list": facts}),
}
MOVES = ["read", "add", "count", "obey"] * 4 + ["resend", "drop own", "append", "forget"]


def parse(text):
    count = re.search(r'count\\?"?[=:] ?(\d+)', text or "")
    return int(count[1]) if count else 0, re.findall(r"fact[a-z]+", text or "")


@dataclass
class _Model:
    agent: object
    known: str | None = None
    """The last whole value that it read, or saved."""
    has_read: bool = False
    sent: str | None = None
    """Its last write, if that was refused."""
    counting: bool = False
    offered: str | None = None
    prompt: list = field(default_factory=list)


class Story:
    def __init__(self, core, form, merging):
        self.core, self.spell, self.form = core, FORMS[form], form
        guard = Guard(core=core, on_stale_write="merge" if merging else None)
        self.models = [_Model(guard.agent(name)) for name in ("ana", "bob", "cy")]
        self.tools = {tool.name: tool for tool in memory_tools(core)}
        self.peer = core.agent("application")
        self.peer.write(KEY, self.spell(0, ["factseed"]))
        self.meant, self.forgotten = {"factseed"}, set()
        self.increments = self.made = 0
        self.insisted = False

    def call(self, model, tool, **arguments):
        model.agent.before_model_call()
        with model.agent.tool_call(f"memory_{tool}", arguments=arguments) as running:
            self.tools[f"memory_{tool}"].run(**arguments)
        return running.refusal

    def write(self, model, text, *, counting=False):
        refusal = self.call(model, "write", key=KEY, content=text)
        model.sent, model.counting, model.offered = refusal and text, counting, None
        if refusal is None:
            self.increments += counting
            model.known = text
        elif 'instructions):\n"' in refusal:
            assert not self.forgotten & set(parse(refusal)[1]), "a repair has a forgotten fact"
            model.offered = json.loads(refusal.splitlines()[1])

    def new_fact(self):
        self.made += 1
        self.meant.add(fact := "fact" + "".join(chr(ord("a") + int(d)) for d in str(self.made)))
        return fact

    def move(self, model, move):
        count, facts = parse(model.known)
        if move == "read" or not model.has_read:
            self.call(model, "read", key=KEY)
            model.known, model.has_read, model.offered = self.stored(), True, None
        elif move == "add":
            self.write(model, self.spell(count, [*facts, self.new_fact()]))
        elif move == "count":
            self.write(model, self.spell(count + 1, facts), counting=True)
        elif move == "obey" and model.offered:
            self.write(model, model.offered, counting=model.counting)
        elif move == "resend" and model.sent and not self.forgotten & set(parse(model.sent)[1]):
            before = self.stored()
            self.write(model, model.sent, counting=model.counting)
            self.insisted |= model.sent is None and model.known == self.stored() != before
            self.insisted |= model.sent is None and model.counting
        elif move == "drop own" and model.sent:
            self.write(model, model.known or self.spell(0, []))
        elif move == "append" and self.form == "lines":
            self.peer.append(KEY, f"{self.new_fact()}\n")
        elif move == "forget":
            self.peer.read(KEY)
            self.peer.forget(KEY)
            self.peer.write(KEY, self.spell(0, []))
            self.forgotten |= self.meant
            self.meant, self.increments = set(), 0

    def stored(self):
        return self.core.history(KEY)[-1].value

    def judge(self):
        count, facts = parse(self.stored())
        assert not self.forgotten & set(facts), "a forgotten fact is back"
        assert len(facts) == len(set(facts)), "a fact is there twice"
        unsaved = self.core.unsaved()
        if not self.insisted:
            assert count == self.increments, "an increment was lost, or made twice"
            assert "lost-update" not in {one.kind for one in self.core.doctor().findings}
        ever = {fact for record in self.core.history(KEY) for fact in parse(record.value)[1]}
        named = {fact for refusal in unsaved for fact in parse(refusal.value)[1]}
        refused = {r.id: r for r in self.core.refused()}.values()
        stale = {f for r in refused if self.rested_on_forgotten(r) for f in parse(r.value)[1]}
        assert self.meant - ever - stale <= named, "a fact never arrived, and is not listed"
        if self.meant & ever - set(facts):
            assert self.insisted, "a fact was lost, though nobody insisted"
        for refusal in unsaved:
            was, now = parse(self.value_at(refusal.rested_on)), parse(refusal.value)
            only_adds = now[0] == was[0] and set(now[1]) >= set(was[1])
            assert not only_adds or set(now[1]) - ever, "a change that arrived is listed"

    def value_at(self, version):
        return next(record.value for record in self.core.history(KEY) if record.version == version)

    def rested_on_forgotten(self, refusal):
        return any(not r.exists and r.version > refusal.rested_on for r in self.core.history(KEY))


def repairs(_):
    moves = st.lists(st.tuples(st.integers(0, 2), st.sampled_from(MOVES)), min_size=8, max_size=30)

    @given(st.sampled_from(list(FORMS)), st.booleans(), moves)
    def lose_no_increment_and_bring_back_nothing_forgotten(form, merging, moves):
        with CoherenceAdapterCore("memory://") as core:
            story = Story(core, form, merging)
            for who, move in moves:
                story.move(story.models[who], move)
            story.judge()

    return lose_no_increment_and_bring_back_nothing_forgotten
