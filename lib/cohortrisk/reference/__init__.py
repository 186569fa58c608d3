"""Reference populations."""
