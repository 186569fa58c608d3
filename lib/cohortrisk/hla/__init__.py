"""Everything about HLA types, from their files to their model."""
