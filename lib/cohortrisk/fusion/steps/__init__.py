"""The steps that pair clinical values with genotypes."""
