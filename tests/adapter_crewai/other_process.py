"""What `test_processes` has other processes do, as `python -m ... ERRAND`."""

import os
import signal
import sys
import time
from concurrent.futures import thread

from crewai.memory.storage.lancedb_storage import LanceDBStorage

from ccs_adapters.crewai import coherent, scripted
from ccs_core import Conflict
from tests.adapter_crewai.support import open_memory, supersede


def update_then_exit_with_a_save_pending():
    def late(texts):
        while "Parcel sent" in texts and not thread._shutdown:  # Until the interpreter is exiting.
            time.sleep(0.005)
        return scripted.embed(texts)

    for memory in (open_memory("plain", embedder=late), coherent(open_memory(embedder=late))):
        memory.remember("Budget 90")
        memory.remember_many(["Parcel sent"])


def count(times):
    memory = coherent(open_memory(storage=LanceDBStorage("memory", compact_every=2)))
    print("ready", flush=True)
    sys.stdin.readline()
    add(memory, int(times))


def add(memory, times):
    while times:
        (match,) = memory.recall("Count", scope="/count", depth="shallow")
        try:
            memory.remember(f"Count {int(match.record.content.split()[1]) + 1}", scope="/count")
        except Conflict:
            continue
        times -= 1
        memory.remember(f"Note{os.getpid()}x{times}", scope="/notes")


def die_between_delete_and_insert():
    class Dying(LanceDBStorage):
        writes = 0

        def _do_write(self, *args, **kwargs):
            self.writes += 1
            if self.writes == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return super()._do_write(*args, **kwargs)

    storage = Dying("memory", compact_every=0)
    coherent(open_memory(storage=storage, plan=supersede)).remember("Budget 90")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
