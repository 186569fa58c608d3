"""This package holds what a reference knows of its people, and compares newcomers with them."""
