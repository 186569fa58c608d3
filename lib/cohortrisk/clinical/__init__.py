"""Everything about clinical values, from their tables to their models."""
