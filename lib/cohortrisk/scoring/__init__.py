"""This package scores one cohort with any models.

Each stage gives the next its input: ``open_inputs``, ``match_models``, ``compute_results`` and ``read_scores``.
"""
