"""This package reads several files, batches or stores as one cohort."""
