"""The steps for single cells."""
