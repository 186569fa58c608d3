"""This package reads and writes the ``genotypes`` group of a store."""
