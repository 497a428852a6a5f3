"""Asking a small local model whether a summary still says a fact.

The model answers "does this follow?", and says no to many a fair paraphrase. So it and the
built-in matcher check each other: it clears what that misses, and confirms what that suspects.
"""

from collections.abc import Sequence
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ccs_core.diagnose.wording import matcher
from ccs_core.diagnose.wording.facts import Fact, facts_in
from ccs_core.diagnose.wording.matcher import Drop, Passages
from ccs_core.protocol.errors import InvalidInput, MissingDependency

DEFAULT = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
CONTRADICTED = "The model finds it contradicted by what is left."
UNSUPPORTED = "The model finds nothing left that implies it."

_FILES = ("*.json", "*.safetensors", "*.model", "*.txt")
_WHOLE_CHARS = 1200
_TOKENS = 512
_BATCH = 8
_IMPLIED, _CONTRADICTED, _UNSUPPORTED = 0.25, 0.97, 0.05


class Entailment:
    def __init__(self, folder: Path) -> None:
        try:
            import torch
            from transformers import AutoModelForSequenceClassification, AutoTokenizer
        except ImportError as error:
            raise MissingDependency.for_extra("doctor-model", error) from error
        self._torch: Any = torch
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
            self._model = AutoModelForSequenceClassification.from_pretrained(
                folder, local_files_only=True, use_safetensors=True
            ).float()
        except Exception as error:
            raise InvalidInput(f"The model in {folder} can't be loaded: {error}") from None
        labels = {label.lower(): n for n, label in self._model.config.id2label.items()}
        if not labels.keys() >= {"entailment", "contradiction"}:
            raise InvalidInput(f"The model in {folder} has no labels entailment and contradiction.")
        self._columns = [labels["entailment"], labels["contradiction"]]

    def drops(self, before: Sequence[str], after: str) -> list[Drop]:
        """As `matcher.drops`."""
        facts = [fact for fact in facts_in(before, after) if fact.text not in after]
        left = Passages(after)
        scores = self._scores([(_premise(left, fact), fact.text) for fact in facts])
        verdicts = (_verdict(f, left, *s) for f, s in zip(facts, scores, strict=True))
        return list(filter(None, verdicts))

    def _scores(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        """For each pair, how likely the second follows from the first, and contradicts it."""
        scores = []
        for start in range(0, len(pairs), _BATCH):
            sides = zip(*pairs[start : start + _BATCH], strict=True)
            texts = ([text.encode(errors="replace").decode() for text in side] for side in sides)
            batch = self._tokenizer(
                *texts, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
            )
            with self._torch.inference_mode():
                scores += self._model(**batch).logits.softmax(-1)[:, self._columns].tolist()
        return scores


def load(model: bool | str | PathLike[str]) -> Entailment:
    """From a folder, or from the copy that `fetch` made. Nothing is downloaded."""
    return _loaded(_folder(model, download=False))


def fetch(model: bool | str | PathLike[str]) -> Path:
    return _folder(model, download=True)


@lru_cache(maxsize=1)
def _loaded(folder: Path) -> Entailment:
    return Entailment(folder)


def _folder(model: bool | str | PathLike[str], *, download: bool) -> Path:
    name = DEFAULT if isinstance(model, bool) else fspath(model)
    if Path(name).is_dir():
        return Path(name).resolve()
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise MissingDependency.for_extra("doctor-model", error) from error
    try:
        return Path(
            snapshot_download(name, allow_patterns=[*_FILES], local_files_only=not download)
        )
    except Exception as error:
        if download:
            raise InvalidInput(f"The model {name!r} can't be fetched: {error}") from None
        option = "" if name == DEFAULT else f" --model {name}"
        raise InvalidInput(
            f"The model {name!r} is not on this machine, and is no folder. "
            f"`ccs doctor --fetch-model{option}` downloads it."
        ) from None


def _premise(left: Passages, fact: Fact) -> str:
    """All that is left if that is short, or else the passages most like the fact."""
    if len(left.text) <= _WHOLE_CHARS:
        return left.text
    starts = [start for start, _ in left.closest(fact.terms.all, 3)[:3]] or [0]
    places = sorted({start + offset for start in starts for offset in range(3)})
    return "\n".join(left.sentences[at] for at in places if at < len(left.sentences))


def _verdict(fact: Fact, left: Passages, implied: float, contradicted: float) -> Drop | None:
    guess, plain = left.lacks(fact), fact.has_substance(words=3)
    if guess and guess.how == matcher.REVERSED and guess.sure and contradicted > _UNSUPPORTED:
        return guess  # It takes "at most" for "at least".
    if implied >= _IMPLIED and implied > contradicted:
        return None
    if guess and guess.sure:
        return guess
    if contradicted >= _CONTRADICTED:
        return Drop(fact, CONTRADICTED, sure=plain and not fact.is_correction)
    if implied < _UNSUPPORTED:
        # With some of its words left, it may be a paraphrase that the model doesn't follow.
        is_gone = guess is not None and (
            left.share_of(fact.terms.all) <= 0.2 or contradicted > _CONTRADICTED
        )
        return Drop(fact, UNSUPPORTED, sure=plain and is_gone)
    return guess
