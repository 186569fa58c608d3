"""This package holds the steps for HLA types."""
