"""Finding a model's variants among a cohort's."""
