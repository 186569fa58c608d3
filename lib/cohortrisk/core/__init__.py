"""The core holds the protocols for models, steps and executors, the registry, errors and files."""
