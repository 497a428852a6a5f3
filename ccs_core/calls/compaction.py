"""Which messages a summary or a truncation has taken out of an agent's prompt."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OPENING_MESSAGES = 2


class Shift(NamedTuple):
    """How a prompt differs from the one before it."""

    added: Sequence[str]
    dropped: Sequence[str]
    """By compaction. What is made anew for each call is replaced, not dropped."""


class Chat:
    def __init__(self, *, resumed: bool) -> None:
        self.since = 0.0 if resumed else time.time()
        """When the conversation began; 0 if that was before we saw it."""
        self.messages: dict[str, None] = {}
        self.fresh: frozenset[str] = frozenset()
        self._hidden: set[str] = set()
        self._prompt: list[str] = []
        self._begun = False

    def may_drop(self, prompt: list[str], history: list[str]) -> bool:
        if self._only_grows(prompt, history):
            return False
        now = set(prompt)
        return not (now.issuperset(history) and self.messages.keys() - now <= self.fresh)

    def _only_grows(self, prompt: list[str], history: list[str]) -> bool:
        """The usual case: this is the last prompt with more at its end, and nothing is hidden."""
        last = self._prompt
        whole = not history or history == prompt[-len(history) :]
        return whole and bool(last) and prompt[: len(last)] == last

    def advance(self, prompt: list[str], history: list[str], fresh: Iterable[str]) -> Shift:
        before, was_fresh, self.fresh = self.messages, self.fresh, frozenset(fresh)
        grows, start, self._prompt = self._only_grows(prompt, history), len(self._prompt), prompt
        if grows:
            new = {text: None for text in prompt[start:] if text not in before}
            before.update(new)
            self._hidden.clear()
            return Shift(list(new), ())
        self.messages = now = dict.fromkeys(prompt)
        hidden = dict.fromkeys([text for text in history if text not in now])
        if not self._begun and len(now) + len(hidden) - len(self.fresh) > OPENING_MESSAGES:
            self.since = 0
        self._begun = True
        added = [text for text in now if text not in before]
        gone = [text for text in hidden if text not in self._hidden and text not in before]
        gone += [text for text in before if text not in now and text not in was_fresh]
        self._hidden = set(hidden)
        # A message that was only extended, or merged with the next, has lost nothing.
        longest = max(map(len, added), default=0)
        joined = "\0".join(added)
        return Shift(added, [t for t in gone if t and (len(t) >= longest or t not in joined)])
