"""This Dask preload closes a scheduler's or worker's HTTP port, which TLS does not protect."""

from typing import Any


def dask_setup(server: Any) -> None:
    server.http_server.stop()
