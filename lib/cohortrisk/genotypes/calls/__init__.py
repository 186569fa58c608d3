"""This package holds genotypes in memory, as packed hard calls or fixed-point dosages."""
