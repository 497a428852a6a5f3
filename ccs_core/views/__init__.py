"""What one agent has seen, and everything it can do on the strength of that."""
