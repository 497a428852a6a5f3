"""Run a few actors in every order.

An actor is a greenlet that calls `pause` before each step that others could notice. The search is
depth-first and starts afresh for each schedule, so the code under test needs no undo. Sleep sets
(Godefroid) leave out a schedule that differs from an earlier one only in the order of steps that
share nothing, such as two reads.
"""

from typing import NamedTuple

from greenlet import getcurrent, greenlet

from tests.prove import require

_LONGEST = 400


class Step(NamedTuple):
    label: str
    reads: frozenset
    writes: frozenset
    ready: object

    def commutes(self, other):
        return self.writes.isdisjoint(other.writes | other.reads) and not other.writes & self.reads


class Killed(BaseException):
    """Raised at every further step of a dead actor, so that its clean-up code changes nothing."""


class Actor(greenlet):
    def __init__(self, name, script, shares=()):
        """`shares` names memory that the actor has in common with others."""
        super().__init__()
        self.name, self._script, self.shares = name, script, {name, *shares}
        self.next = None
        self.killed = False
        self.at_next_step = None
        """Called once, when the actor is next let go."""

    def run(self):
        try:
            self._script()
        except Killed:
            pass
        finally:
            self.next = None

    def kill(self):
        self.killed = True
        if self.next:
            self.parent, scheduler = getcurrent(), self.parent
            self.switch()
            self.parent = scheduler


def pause(label, *, reads=(), writes=(), ready=lambda: True):
    """Wait for the scheduler's leave to take one step. Outside an actor, go straight on."""
    actor = getcurrent()
    if isinstance(actor, Actor):
        if not actor.killed:
            actor.next = Step(label, frozenset(reads), frozenset({*writes, *actor.shares}), ready)
            actor.parent.switch()
        if actor.killed:
            raise Killed
        if actor.at_next_step:
            hook, actor.at_next_step = actor.at_next_step, None
            hook()


def schedules(cast, taken):
    """Run each distinct schedule of the actors that `cast()` makes, and yield at its end.

    The list `taken` always holds the steps of the current schedule.
    """
    choices = []  # For each depth, the actors to try there, and how many of them are done.
    while True:
        actors = cast()
        taken.clear()
        try:
            if _run(actors, choices, taken):
                yield
        finally:
            for actor in actors:
                actor.kill()
        while choices and choices[-1][1] + 1 == len(choices[-1][0]):
            choices.pop()
        if not choices:
            return
        choices[-1][1] += 1


def _run(actors, choices, taken):
    """Follow `choices` and extend them. False if all that is left was covered before."""
    for actor in actors:
        actor.switch()
    asleep = set()
    while ready := [n for n, actor in enumerate(actors) if actor.next and actor.next.ready()]:
        require(len(taken) < _LONGEST, "nobody is blocked for ever", "the actors never finish")
        if len(taken) == len(choices):
            if asleep.issuperset(ready):
                return False
            choices.append([[n for n in ready if n not in asleep], 0])
        options, done = choices[len(taken)]
        assert options[done] in ready, "the code under test is not deterministic"
        chosen = actors[options[done]]
        asleep = {n for n in (*asleep, *options[:done]) if actors[n].next.commutes(chosen.next)}
        taken.append(f"{chosen.name}:{chosen.next.label}")
        chosen.switch()
    waiting = [actor.name for actor in actors if actor.next]
    require(not waiting, "nobody is blocked for ever", f"{waiting} wait for a lock")
    return True
