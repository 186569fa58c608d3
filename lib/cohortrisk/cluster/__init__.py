"""Starting and reaching Dask."""
