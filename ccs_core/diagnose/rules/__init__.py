"""The doctor's rules. Each is given the events that it asks for, once and in order."""
