"""The Zarr cohort store."""
