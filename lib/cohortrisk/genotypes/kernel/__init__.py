"""This package is the scoring kernel, which takes arrays and knows nothing of Dask or files."""
