"""Two agents curate one RAG corpus, and one overwrites the other's newer entry.

Run it with `python -m examples.shared_knowledge_base.demo`.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

from ccs_core import CoherentVolume, StaleView

CORPUS = {"refunds": "Refunds are accepted for 14 days.", "hours": "Support answers on weekdays."}
NEW_REFUNDS = "Refunds are accepted for 30 days."
SHIPPING = "Shipping is free above 50 euros."


class PlainFolder:
    def __init__(self, root: Path, name: str) -> None:
        self.root = root

    def read(self, path: str) -> str:
        return (self.root / path).read_text()

    def write(self, path: str, text: str) -> None:
        (self.root / path).write_text(text)


class Curator:
    """It loads the corpus, thinks for a while, and saves the corpus with one entry changed."""

    def __init__(self, name: str, folder: PlainFolder | CoherentVolume) -> None:
        self.name, self.folder = name, folder
        self.load()

    def load(self) -> None:
        self.corpus = json.loads(self.folder.read("corpus.json"))

    def save(self, entry: str, text: str) -> None:
        self.folder.write("corpus.json", json.dumps({**self.corpus, entry: text}, indent=1))
        print(f"  {self.name} saved {entry!r}.")


def retrieve(root: Path, question: str) -> str:
    """The entry that shares the most words with the question."""
    words = set(question.lower().rstrip("?").split())
    entries = json.loads((root / "corpus.json").read_text()).values()
    return max(entries, key=lambda entry: len(words & set(entry.lower().split())))


def curate(open_folder: type[PlainFolder] | type[CoherentVolume]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "corpus.json").write_text(json.dumps(CORPUS, indent=1))
        policy = Curator("policy", open_folder(root, name="policy"))
        logistics = Curator("logistics", open_folder(root, name="logistics"))

        policy.save("refunds", NEW_REFUNDS)
        try:
            logistics.save("shipping", SHIPPING)
        except StaleView as refusal:
            print("  logistics was told:", str(refusal).replace("\n", "\n    "))
            logistics.load()
            logistics.save("shipping", SHIPPING)

        answers = []
        for question in ("For how long are refunds accepted?", "When is shipping free?"):
            answers.append(retrieve(root, question))
            print(f"  {question} -> {answers[-1]}")
        if open_folder is CoherentVolume:
            CoherentVolume(root).core.close()  # Windows can't delete a ledger that is open.
        return answers


def main() -> int:
    logging.getLogger("ccs").setLevel(logging.ERROR)
    print("On plain files:")
    lost = curate(PlainFolder) == [CORPUS["refunds"], SHIPPING]
    print("  LOST: the corpus is back to the old refund rule." if lost else "  Nothing was lost.")
    print("\nOn a CoherentVolume:")
    kept = curate(CoherentVolume) == [NEW_REFUNDS, SHIPPING]
    print("  KEPT: the corpus has both changes." if kept else "  A change is missing.")
    return 0 if lost and kept else 1


if __name__ == "__main__":
    sys.exit(main())
