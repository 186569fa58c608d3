"""This package finds a model's variants among a cohort's."""
