"""HTML, figures and exported tables."""
