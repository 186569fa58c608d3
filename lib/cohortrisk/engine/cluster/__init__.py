"""Starting and reaching Dask clusters."""
