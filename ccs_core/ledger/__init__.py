"""The one authority on versions, leases, refusals, saved views and the trace."""

FOLDER = ".ccs"
"""Holds the default ledger, and a volume's marker."""
