"""A model's script as a plain list, for tests of file tools."""

from pathlib import Path

from ccs_core.conformance.model import ScriptedModel

LONG = "".join(f"- fact {n}\n" for n in range(150))


class Steps(ScriptedModel):
    """Each step is a call, a list of calls, or something that happens while the model thinks.

    `heard` has what came back after each turn.
    """

    def __init__(self, *steps):
        self.heard, self.errors = [], []
        super().__init__(self._script_of(steps), self.errors.append)

    def _script_of(self, steps):
        for step in steps:
            if callable(step):
                step()
            else:
                prompt = yield step if isinstance(step, list) else [step]
                self.heard.append("\n".join(message.text for message in prompt.latest))

    @property
    def refused(self):
        """The numbers of the turns that were."""
        assert (self.errors, self.finished) == ([], True)
        return [n for n, text in enumerate(self.heard) if "Not saved" in text or "Not run" in text]


def file_with(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return Path(path).absolute()


def adding(file, text="- peer\n"):
    return lambda: file_with(file, file.read_bytes().decode() + text)
