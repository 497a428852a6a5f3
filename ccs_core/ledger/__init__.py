"""The one authority on versions, leases, refusals, saved views and the trace."""
