"""The doctor's rules. Each hears the events that it asks for, once and in order."""
