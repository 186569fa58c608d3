"""The steps for clinical values."""
