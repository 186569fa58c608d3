"""One module for each kind of step. Each has ``estimate``, which also checks its inputs, and ``run``."""
