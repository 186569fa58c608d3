"""These are the versions of the package, and of the run folders that it writes."""

__version__ = "0.1.0"
RUN_FORMAT_VERSION = 1
