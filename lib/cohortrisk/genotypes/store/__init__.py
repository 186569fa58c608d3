"""The ``genotypes`` group of a store."""
