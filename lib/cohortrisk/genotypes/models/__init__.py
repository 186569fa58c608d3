"""This package has the models that read genotypes."""
