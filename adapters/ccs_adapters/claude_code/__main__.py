"""The hook's command. It runs after every turn, so it skips the `ccs` command's imports."""

import gc
import sys

gc.disable()  # The process is too short for a collection to pay.

from ccs_adapters.claude_code.hook import main  # noqa: E402

status = main()
gc.freeze()  # Otherwise the interpreter collects garbage as it exits.
sys.exit(status)
