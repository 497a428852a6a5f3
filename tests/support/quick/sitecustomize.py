"""A short program on a framework spends a third of its time searching modules for garbage."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)  # Registered first, so it runs after the program's own exit hooks.
