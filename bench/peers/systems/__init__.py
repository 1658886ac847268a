"""One module a system: how to start it, and what its sender does."""
