"""From scores to the yield of a screening programme."""
