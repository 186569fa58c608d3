"""This package has the steps for genotypes."""
