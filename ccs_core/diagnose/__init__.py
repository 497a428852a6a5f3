"""Finding out what happened to memory, and putting it right."""
