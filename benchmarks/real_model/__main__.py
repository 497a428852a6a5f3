"""Prints, for each form of value, how often both changes were kept and in how many calls."""

import json
import logging
import os
import sys
from functools import partial
from statistics import mean

import click
from llama_cpp import Llama

from benchmarks.real_model.conflict import meet
from benchmarks.real_model.tasks import HELD_OUT, TUNING
from benchmarks.real_model.weights import MODEL, weights

KEPT, CALLS = 0.9, 1.5
"""The targets: the least share of conflicts with both changes kept, and the most calls for each."""
TOKENS = 200
"""Several times what any repair needs. An answer that runs on past it counts as giving up."""


def ask(model, messages, schema):
    form = {"type": "json_object", "schema": schema}
    reply = model.create_chat_completion(
        messages, response_format=form, temperature=0, max_tokens=TOKENS
    )
    try:
        return json.loads(reply["choices"][0]["message"]["content"], strict=False)
    except ValueError:  # It ran out of tokens.
        return None


@click.command(help=__doc__)
@click.option("--tuning", is_flag=True, help="Use the tasks that the wording may be tuned on.")
@click.option("--only", default="", help="Only the forms whose name has this in it.")
@click.option("--show", is_flag=True, help="Print each conversation from its refusal on.")
@click.option("--threads", default=os.cpu_count(), help="Default: one for each core.")
def main(tuning, only, show, threads):
    logging.getLogger("ccs").addHandler(logging.NullHandler())
    model = Llama(
        str(weights(sys.prefix)),
        n_ctx=8192,
        n_threads=threads,
        n_threads_batch=threads,
        verbose=False,
    )
    forms = {}
    for task in (task for task in (TUNING if tuning else HELD_OUT) if only in task.form):
        outcome = meet(task, partial(ask, model))
        forms.setdefault(task.form, []).append(outcome)
        fate = "both kept" if outcome.both_kept else f"lost, {'' if outcome.named else 'NOT '}named"
        click.echo(f"{task.key}: {fate}, {outcome.calls} calls", err=True)
        for message in outcome.messages[5:] if show else ():
            click.echo(f"  {message['role']}: {message['content']}", err=True)
    everything = forms["all"] = [outcome for outcomes in forms.values() for outcome in outcomes]
    click.echo(
        f"{MODEL}\n\n| Form | Both kept | Calls each | Losses not named |\n|---|---|---|---|"
    )
    for form, outcomes in forms.items():
        kept = f"{sum(o.both_kept for o in outcomes)} of {len(outcomes)}"
        silent = sum(not (o.both_kept or o.named) for o in outcomes)
        click.echo(f"| {form} | {kept} | {mean(o.calls for o in outcomes):.2f} | {silent} |")
    met = (
        mean(o.both_kept for o in everything) >= KEPT and mean(o.calls for o in everything) < CALLS
    )
    sys.exit(not met or silent > 0)


main()
