"""What all simulated cohorts share."""
