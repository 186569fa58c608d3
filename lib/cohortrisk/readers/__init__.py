"""One module for each outside format, giving plain arrays and tables."""
