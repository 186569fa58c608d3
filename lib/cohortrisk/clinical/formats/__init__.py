"""This package reads clinical tables."""
