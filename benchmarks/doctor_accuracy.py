"""How often the doctor's guesses about wording are right, on model-labelled samples.

python -m benchmarks.doctor_accuracy [--model] [--samples tuning]

Each sample is staged on a ledger of its own, and the real doctor is asked. A dropped message counts
as found if a finding of the right kind quotes it.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from ccs_core import CoherenceAdapterCore
from ccs_core.diagnose.findings import Diagnosis

SAMPLES = Path(__file__).with_name("doctor_samples")


class Verdict(NamedTuple):
    kind: str
    is_real: bool
    found: bool
    suspected: bool


class Rates(NamedTuple):
    precision: float
    recall: float
    with_suspicions: float
    real: int
    samples: int


def verdicts(name: str, *, model: bool = False) -> Iterator[Verdict]:
    samples = json.loads((SAMPLES / f"{name}.json").read_bytes())
    for sample in samples["compactions"]:
        diagnosis = _diagnosed(partial(_summarise, sample), model)
        for message in sample["messages"]:
            is_real = message["label"] == "dropped"
            yield _verdict(diagnosis, "compaction-drop", is_real, message["text"])
    for sample in samples["keys"]:
        yield _verdict(
            _diagnosed(partial(_miss, sample), model), "key-mismatch", sample["mismatch"]
        )
    for sample in samples["work"]:
        diagnosis = _diagnosed(partial(_record, sample), model)
        yield _verdict(diagnosis, "repeated-work", sample["repeated"])


def rates(some: list[Verdict]) -> Rates:
    real = [one for one in some if one.is_real]
    right, said = sum(one.found for one in real), sum(one.found for one in some)
    hinted = sum(one.found or one.suspected for one in real)
    return Rates(right / max(said, 1), right / len(real), hinted / len(real), len(real), len(some))


def table(every: list[Verdict]) -> dict[str, Rates]:
    kinds = dict.fromkeys(one.kind for one in every)
    by_kind = {f"`{kind}`": [one for one in every if one.kind == kind] for kind in kinds}
    return {name: rates(some) for name, some in (by_kind | {"All": every}).items()}


def row(name: str, found: Rates) -> str:
    shares = " | ".join(f"{share:.2f}" for share in found[:3])
    return f"| {name} | {found.real} of {found.samples} | {shares} |"


def _summarise(sample: Any, core: CoherenceAdapterCore) -> None:
    core.compacted("\n".join(message["text"] for message in sample["messages"]), sample["summary"])


def _miss(sample: Any, core: CoherenceAdapterCore) -> None:
    core.agent("writer").write(sample["written"], "a fact")
    core.agent("reader").read(sample["missed"])


def _record(sample: Any, core: CoherenceAdapterCore) -> None:
    for number, (key, value) in enumerate(sample["records"]):
        core.agent(f"agent {number}").write(key, value)


def _diagnosed(stage: Callable[[CoherenceAdapterCore], None], model: bool) -> Diagnosis:
    with CoherenceAdapterCore("memory://") as core:
        stage(core)
        return core.doctor(model=model)


def _verdict(diagnosis: Diagnosis, kind: str, is_real: bool, text: str | None = None) -> Verdict:
    found, suspected = (
        any(f.kind == kind and (not text or any(q in text for q in f.quotes)) for f in some)
        for some in (diagnosis.findings, diagnosis.suspicions)
    )
    return Verdict(kind, is_real, found, suspected)


@click.command(help=__doc__)
@click.option("--model", is_flag=True, help="With the doctor-model extra and its model.")
@click.option("--samples", type=click.Choice(["held_back", "tuning"]), default="held_back")
def main(model: bool, samples: str) -> None:
    for name, found in table(list(verdicts(samples, model=model))).items():
        click.echo(row(name, found))


if __name__ == "__main__":
    main()
