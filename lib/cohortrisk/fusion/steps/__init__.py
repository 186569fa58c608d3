"""This package holds the steps that pair clinical values with genotypes."""
