"""This package builds a reference, which it does by scoring the reference's own people."""
