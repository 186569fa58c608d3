"""This package holds the cohort store: its groups, its chunks and its one way to commit."""
