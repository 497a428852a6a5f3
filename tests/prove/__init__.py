"""The checks behind docs/guarantees.md. `python -m tests.prove` runs them at full size."""


class Violation(AssertionError):
    """A promise was broken. The message starts with the promise."""

    def __init__(self, promise, evidence):
        super().__init__(promise, evidence)
        self.promise, self.evidence = promise, evidence

    def __str__(self):
        return f"{self.promise}: {self.evidence}"


def require(holds, promise, evidence):
    if not holds:
        raise Violation(promise, evidence)
