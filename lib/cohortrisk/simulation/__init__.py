"""This package holds what all simulated cohorts share."""
