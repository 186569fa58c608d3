"""The models that read genotypes."""
