"""This package holds the steps for clinical values."""
