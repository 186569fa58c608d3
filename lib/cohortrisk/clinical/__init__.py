"""This package holds everything about clinical values, from their tables to their models."""
