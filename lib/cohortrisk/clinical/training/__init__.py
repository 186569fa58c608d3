"""Training the clinical and the fusion network."""
