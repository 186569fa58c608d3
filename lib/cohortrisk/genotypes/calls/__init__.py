"""Genotypes in memory: packed hard calls and fixed-point dosages."""
