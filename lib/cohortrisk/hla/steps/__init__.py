"""The steps for HLA types."""
