"""Everything about single cells, from their files to their classifiers."""
