"""This package turns scores into the yield of a screening programme."""
