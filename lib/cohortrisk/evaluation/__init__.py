"""This package measures how well scores tell cases from controls."""
