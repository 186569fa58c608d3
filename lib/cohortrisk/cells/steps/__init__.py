"""This package holds the steps for single cells."""
