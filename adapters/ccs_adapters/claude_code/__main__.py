"""The hook's command. It runs after every turn, so it skips the `ccs` command's imports."""

import sys

from ccs_adapters.claude_code.hook import main

sys.exit(main())
