"""`ccs doctor` and `ccs undo`."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from math import inf
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.cli.filters import FILTERS, filter_options, key_for, selection_of
from ccs_core.cli.opening import ledger_command, open_core, url_option, users_function
from ccs_core.cli.output import json_option, say, say_json, when
from ccs_core.diagnose import undo as undoing
from ccs_core.diagnose.findings import Diagnosis, Finding
from ccs_core.diagnose.settings import Settings
from ccs_core.diagnose.why import Explanation
from ccs_core.protocol.wording import quote, shell_word

_VERDICTS = {
    "reached": "It reached the agent.",
    "unknown": "The trace can't tell whether it was lost.",
    "never-written": "No match was found.",
    "forgotten": "It was forgotten on purpose.",
}
_ANSWERS = {True: "Yes", False: "No", None: "Not known"}
_SUSPICIONS = 10
_OURS = "default"


@click.command()
@click.option("--why", "subject", metavar="KEY_OR_TEXT", help="Follow one fact instead.")
@filter_options
@click.option("--dismiss", multiple=True, metavar="ID", help="Silence a finding for good.")
@click.option("--undismiss", multiple=True, metavar="ID", help="Take a dismissal back.")
@click.option("--model", is_flag=False, flag_value=_OURS, metavar="[NAME_OR_FOLDER]",
              help="Have a local model judge summaries.")  # fmt: skip
@click.option("--fetch-model", is_flag=True, help="Download that model, and exit.")
@click.option("--matcher", metavar="MODULE:FUNCTION", help="Your own matcher of dropped facts.")
@click.option("--memory-tokens", type=int, help="The budget for injected memory. Default: 4000.")
@click.option("--expect", multiple=True, metavar="AGENT=KEYS", help="What should be injected.")
@click.option("--min-precision", type=float, help="For --expect. Default: 0.5.")
@json_option
@url_option
def doctor(url: str | None, subject: str | None, as_json: bool, **given: Any) -> None:
    """Name the causes of lost memory, worst first. Exits with 1 if there are any."""
    if given["fetch_model"]:
        from ccs_core.diagnose.wording.entailment import fetch

        folder = fetch(_model(given["model"] or _OURS))
        say_json({"model": str(folder)}) if as_json else say(f"The model is in {folder}.")
        return
    with open_core(url) as core, _without_collecting():
        settings = _settings(core, given)
        if given["dismiss"] or given["undismiss"]:
            _dismiss(core, given["dismiss"], given["undismiss"], Settings(**settings), as_json)
        elif subject is not None:
            explanation = _why(core, subject, settings)
            say_json(asdict(explanation)) if as_json else _say_why(explanation)
            sys.exit(explanation.verdict != "reached")
        else:
            diagnosis = core.doctor(**settings)
            if not diagnosis.counts["events"] and any(map(given.get, ("keys", "runs", "agents"))):
                raise InvalidInput(f"No event in {core.url} matches. `ccs status` lists its keys.")
            elsewhere = core.url if url else None
            say_json(asdict(diagnosis)) if as_json else say_findings(diagnosis, url=elsewhere)
            sys.exit(bool(diagnosis.findings))


@ledger_command
@click.argument("finding")
def undo(core: CoherenceAdapterCore, finding: str, as_json: bool) -> None:
    """Undo the damage that one of the doctor's findings names. Later writes are kept."""
    done = core.undo(finding)
    if as_json:
        say_json(asdict(done))
    else:
        for key, version in done.restored.items():
            exists = core.engine.ledger.head(key).payload.exists
            say(f"{key!r} is {'restored' if exists else 'moved away'} as of version {version}.")
        for key, why in done.left.items():
            say(f"{key!r} is left as it is: {why}. See `ccs history {shell_word(key)}`.")
        if done.waiting:
            say("Its store can't be reached from here, and gets that at its next guarded use.")
    sys.exit(bool(done.left))


def say_findings(
    diagnosis: Diagnosis, say: Callable[[str], object] = say, *, url: str | None = None
) -> None:
    """`url` is the ledger's, if the commands that are shown have to name it."""
    say(f"{outcomes_in_words(diagnosis)}\n")
    for finding in diagnosis.findings:
        _say_finding(finding, say, url)
    if suspicions := diagnosis.suspicions:
        say("Suspicions. These rest on a guess, and don't affect the exit status:\n")
        for suspicion in suspicions[:_SUSPICIONS]:
            _say_finding(suspicion, say, url)
        if more := suspicions[_SUSPICIONS:]:
            say(f"… and {len(more):,} more. Narrow them with --key, or use --json.\n")
    counts = [f"{n.replace('_', ' ')}: {c:,}" for n, c in diagnosis.counts.items() if c]
    guessed = f", {_counted(len(suspicions), 'suspicion')}" if suspicions else ""
    found = _counted(len(diagnosis.findings), "finding")
    say(f"{found}{guessed} ({', '.join(counts) or 'no events'}).")


def outcomes_in_words(diagnosis: Diagnosis) -> str:
    ended = ", ".join(f"{count:,} {how}" for how, count in diagnosis.outcomes.items() if count)
    return _counted(len(diagnosis.conflicts), "conflict") + (f": {ended}." if ended else ".")


def _say_finding(finding: Finding, say: Callable[[str], object], url: str | None) -> None:
    times = f", {finding.count:,} times" if finding.count > 1 else ""
    say(f"{finding.kind} ({finding.component}, {when(finding.at)}{times}): {finding.summary}")
    for line in (*finding.evidence, *(f"> {text}" for text in finding.quotes)):
        say(f"  {line}")
    ledger = f" --url {shell_word(url)}" if url else ""
    say(f"  Fix: {finding.fix}")
    if finding.undo:
        say(f"  Undo: {finding.undo}{ledger}")
    say(f"  Dismiss: ccs doctor --dismiss {finding.id}{ledger}\n")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}" if count else f"No {noun}s"


def _why(core: CoherenceAdapterCore, subject: str, settings: dict[str, Any]) -> Explanation:
    agent, *others = settings.pop("agents") or [None]
    if others or settings["keys"] or settings["runs"] or settings["until"] < inf:
        raise InvalidInput("Of the filters, --why takes only --since and one --agent.")
    with suppress(InvalidInput):  # Words of a fact need not be fit for a key.
        subject = key_for(core, subject) or subject
    return core.why(subject, agent=agent, **settings)


def _say_why(explanation: Explanation) -> None:
    no_match = explanation.verdict == "never-written"
    for step in explanation.steps:
        answer = _ANSWERS[None if no_match and not step.answer else step.answer]
        say(f"{step.question} {answer}. {step.evidence}")
    say(_VERDICTS.get(explanation.verdict, f"Lost: {explanation.kind}."))
    if no_match:
        say("The nearest:" if explanation.nearest else "Nothing comes near it.")
    for near in explanation.nearest:
        text = f": {quote(near['text'])}" if near["text"] else ""
        say(f"  {quote(near['key'])}, version {near['version']}{text}")
    say(explanation.fix)


def _dismiss(
    core: CoherenceAdapterCore,
    ids: Sequence[str],
    taken_back: Sequence[str],
    settings: Settings,
    as_json: bool,
) -> None:
    undoing.dismiss(core.engine, ids, settings)
    undoing.undismiss(core.engine, taken_back)
    if as_json:
        say_json({"dismissed": ids, "undismissed": taken_back})
        return
    for id_ in ids:
        say(f"{id_} is dismissed. `ccs doctor --undismiss {id_}` takes that back.")
    for id_ in taken_back:
        say(f"{id_} is no longer dismissed.")


def _settings(core: CoherenceAdapterCore, given: dict[str, Any]) -> dict[str, Any]:
    selection = selection_of(core, given)
    settings = {name: getattr(selection, name) for name in FILTERS}
    settings |= {n: given[n] for n in ("memory_tokens", "min_precision") if given[n] is not None}
    settings["expected"] = _expected(given["expect"])
    if given["matcher"] is not None:
        settings["matcher"] = users_function(given["matcher"])
    if given["model"] is not None:
        settings["model"] = _model(given["model"])
    return settings


def _model(name: str) -> str | bool:
    return True if name == _OURS else name


def _expected(pairs: Sequence[str]) -> dict[str, list[str]]:
    expected: dict[str, list[str]] = {}
    for pair in pairs:
        agent, _, pattern = pair.partition("=")
        if not (agent and pattern):
            raise InvalidInput(f"--expect takes AGENT=KEYS, as in writer='style/*', not {pair!r}.")
        expected.setdefault(agent, []).append(pattern)
    return expected


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The rules make no cycles, and collecting would only rescan their tables."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
