"""One module a command, and its text for a person."""
