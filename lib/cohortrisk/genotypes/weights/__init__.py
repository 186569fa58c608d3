"""This package reads scoring files, as other programs and the PGS Catalog write them."""
