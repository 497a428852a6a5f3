"""A user's store for tests: one JSON file for each item, with hooks to fail or stall it."""

import json
from pathlib import Path

from ccs_core.ledger.systems import despite_readers
from ccs_core.sources.source import MISSING, Source


class FolderStore(Source):
    def __init__(self, folder, name="folder"):
        super().__init__(name)
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.before_store = self.after_store = lambda item: None

    def load(self, item):
        path = self.folder / item
        return json.loads(despite_readers(path.read_text)) if path.exists() else MISSING

    def store(self, item, value):
        self.before_store(item)
        self.put(item, value)
        self.after_store(item)

    def put(self, item, value):
        """Write around any guard."""
        draft = self.folder / f".{item}"
        draft.write_text(json.dumps(value))
        despite_readers(draft.replace, self.folder / item)

    def remove(self, item):
        (self.folder / item).unlink(missing_ok=True)

    def items(self, prefix):
        return [path.name for path in self.folder.glob("[!.]*") if path.name.startswith(prefix)]
