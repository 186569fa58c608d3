"""Building a reference population, which scores its people first."""
