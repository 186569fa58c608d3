"""Scoring one cohort with any models."""
