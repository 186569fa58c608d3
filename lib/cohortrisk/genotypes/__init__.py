"""Everything about genotypes, from their files to their models."""
