"""What we add to one run's prompts. The runner stores none of it, so each call puts it back."""

import json
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from agents import ModelResponse

from ccs_adapters.openai_agents import items, seams
from ccs_adapters.openai_agents.history import History
from ccs_core.calls import GuardedAgent
from ccs_core.kit import Mark, Paragraph, SentNotices, ServerChat, note_pins, offload

_Scope = tuple[str, str | None, tuple[str, ...]]
"""The agent's name, its view's session, and the keys of its histories."""


class _Spoken:
    """The items that a notice can follow. Marks take a hash of each, so they wait for a notice."""

    def __init__(self, prompt: Sequence[Any]) -> None:
        self._prompt = prompt

    @cached_property
    def places(self) -> list[int]:
        return [at for at, item in enumerate(self._prompt) if not items.is_reasoning(item)]

    @cached_property
    def marks(self) -> list[Mark]:
        return [items.mark(self._prompt[at]) for at in self.places]

    def followed_by(self, layers: Sequence[SentNotices]) -> Iterator[tuple[int, list[Paragraph]]]:
        """Each notice, with the place in the prompt of the item that it follows."""
        for layer in filter(any, layers):
            for at, paragraphs in layer.placed(self.marks).items():
                yield self.places[at], paragraphs


class Prompts:
    def __init__(self) -> None:
        self.on_server: seams.OnServer | None = None
        self.has_called_model = False
        self._notices: dict[str, SentNotices] = {}
        """By ledger."""
        self._recalled: set[tuple[str, _Scope]] = set()
        self._server: ServerChat | None = None
        self._sent: list[Paragraph] = []
        """All of ours that the model had at its last call."""

    async def brief(
        self,
        view: GuardedAgent,
        histories: Sequence[History],
        instructions: str | None,
        prompt: list[Any],
        wrapper: Any,
    ) -> None:
        """Add the notices of earlier calls to `prompt`, each in its place, and then a new one."""
        began, self.has_called_model = time.time(), True
        news = [await history.catch_up(prompt, wrapper) for history in histories]
        spoken = _Spoken(list(prompt))
        own = await self._recall(view, histories, spoken)
        layers = [*(history.news for history in histories), own]
        for history, paragraphs in zip(histories, news, strict=True):
            if paragraphs:
                history.news.add(spoken.marks, paragraphs, since=began)

        told = [paragraph for paragraphs in news for paragraph in paragraphs]
        said = list(map(items.text_of, prompt))
        if self._server:
            self._server.notices += told
            said, earlier = self._server.whole(said), self._server.notices
        else:
            earlier = [p for _, paragraphs in spoken.followed_by(layers) for p in paragraphs]
        if pins := [paragraph for paragraph in earlier if paragraph.pin]:
            await offload(view.had_pins, pins)
        # As `fresh`, our own words are never reported as facts that a compaction has dropped.
        fresh = [text for text in (instructions, *(p.text for p in earlier)) if text]
        hidden = [text for history in histories if not history.cleared for text in history.hidden]
        before_limit = [*fresh, *hidden, *said] if hidden else ()
        whole = None if self.on_server else (fresh, list(prompt))
        await view.abefore_model_call(
            fresh + said, history=before_limit, fresh=fresh, messages=whole
        )
        earlier += view.notice
        self._sent = earlier

        if not earlier and not told:
            return
        if self._server or not spoken.places:
            new = [*told, *view.notice]
            words = {max(len(prompt) - 1, 0): new} if new else {}
        else:
            own.add(spoken.marks, view.notice, since=began)
            words = {}
            for at, paragraphs in spoken.followed_by(layers):
                words.setdefault(at, []).extend(paragraphs)
        for at in sorted(words, reverse=True):
            text = "\n".join(paragraph.text for paragraph in words[at])
            prompt[at : at + 1] = items.with_words(prompt[at : at + 1], text)

    async def _recall(
        self, view: GuardedAgent, histories: Sequence[History], spoken: _Spoken
    ) -> SentNotices:
        engine, scope = view.engine, _scope(view, histories)
        own = self._notices.setdefault(engine.ledger.instance, SentNotices(engine.ledger))
        if self.on_server:
            self._server = self._server or await offload(ServerChat, engine, self.on_server.thread)
        elif (engine.ledger.instance, scope) not in self._recalled:
            self._recalled.add((engine.ledger.instance, scope))
            if len(spoken.places) > 1 and not engine.policy.observe_only:
                await offload(own.recall, spoken.marks, json.dumps(scope))
                for history in histories:
                    # Any other run has read the news from the session itself.
                    if history.resumed and not history.cleared:
                        await offload(history.news.recall, spoken.marks, json.dumps(scope))
        if any(paragraph.shows for paragraph in own):
            await offload(own.drop_outdated)
        return own

    async def answered(
        self, view: GuardedAgent, histories: Sequence[History], response: ModelResponse
    ) -> None:
        layers = [*(history.news for history in histories), *self._notices.values()]
        for layer in layers:
            if (
                layer.unanswered
                and not self.on_server
                and (reply := _Spoken(response.output).marks)
            ):
                await offload(layer.answered, reply[0], json.dumps(_scope(view, histories)))
        # A later run may go on from any response, whether or not this one did.
        thread = (self.on_server and self.on_server.conversation) or response.response_id
        if thread and any(paragraph.pin for paragraph in self._sent):
            await offload(note_pins, view.engine, thread, self._sent)


def _scope(view: GuardedAgent, histories: Sequence[History]) -> _Scope:
    return view.author.name, view.session, tuple(history.sequence.key for history in histories)
