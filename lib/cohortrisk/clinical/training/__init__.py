"""This package trains the clinical network and the fusion network."""
