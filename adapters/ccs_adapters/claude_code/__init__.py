"""Hooks that guard memory files in Claude Code: `ccs claude-code install`."""
