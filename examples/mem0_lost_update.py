"""Two threads get one mem0 memory, and each updates it with a step added.

python -m examples.mem0_lost_update
"""

import logging
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ccs_core import CoherenceAdapterCore, StaleView
from examples.adding import STEPS, compare


def edit_together(guarded):
    from ccs_adapters.mem0 import coherent  # mem0 reads its settings as it is imported.
    from ccs_adapters.mem0.scripted import scripted_memory

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        scripted_memory(Path(folder)) as memory,
    ):
        if guarded:
            memory = coherent(memory, core=CoherenceAdapterCore("memory://"))  # The one line.
        id_ = memory.add("fix the bug", user_id="kim", infer=False)["results"][0]["id"]
        both_have_read, one_at_a_time = threading.Barrier(len(STEPS)), threading.Lock()

        def work(name):
            plan = memory.get(id_)["memory"]
            both_have_read.wait(60)  # Makes the race happen every time.
            with one_at_a_time:  # A local Qdrant is not made for threads.
                try:
                    memory.update(id_, f"{plan}\n{STEPS[name]}")
                except StaleView as refusal:
                    print(f"{name} was told: {refusal}")
                    memory.update(id_, refusal.merged)

        with ThreadPoolExecutor(len(STEPS)) as pool:
            list(pool.map(work, STEPS))
        return memory.get(id_)["memory"]


if __name__ == "__main__":
    logging.getLogger("mem0").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=home)
        compare("mem0", "coherent(memory)", edit_together)
