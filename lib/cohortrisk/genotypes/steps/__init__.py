"""The steps for genotypes."""
