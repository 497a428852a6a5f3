"""What the examples of a lost update share: a scripted model, and the comparison at the end."""

import json
import logging

from ccs_core.conformance import Call

STEPS = {"ana": "write the tests", "bob": "update the docs"}


def adds_its_step(name):
    """A model that reads the plan, writes it back with its step, and follows a refusal."""

    def respond(prompt):
        results = [message.text for message in prompt if message.role == "tool"]
        if not results:
            return [Call("read_plan", {})]
        if "Not saved" in results[-1]:
            print(f"{name} was told: {results[-1]}")
            return [Call("write_plan", {"text": json.loads(results[-1].splitlines()[1])})]
        if len(results) > 1:
            return "Done."
        lines = results[0].removeprefix("result: ").splitlines()
        plan = [line for line in lines if "[memory]" not in line]  # A notice may follow it.
        return [Call("write_plan", {"text": "\n".join([*plan, STEPS[name]])})]

    return respond


def compare(framework, line, edit_together):
    """`edit_together(guarded)` returns the plan."""
    logging.getLogger("ccs").setLevel(logging.ERROR)
    kept = []
    for title, guarded in ((f"Plain {framework}", False), (f"With {line}", True)):
        print(f"== {title}")
        plan = edit_together(guarded)
        kept.append(sum(step in plan for step in STEPS.values()))
        print(f"The plan keeps {kept[-1]} of the 2 new steps: {plan.splitlines()}")
    if kept != [1, 2]:
        raise SystemExit("Expected the plain run to lose a step, and the guarded run to keep both.")
