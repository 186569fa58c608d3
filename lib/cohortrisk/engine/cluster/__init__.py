"""This package starts and reaches Dask clusters."""
