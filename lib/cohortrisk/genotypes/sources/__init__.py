"""Several files, batches or stores, read as one cohort."""
