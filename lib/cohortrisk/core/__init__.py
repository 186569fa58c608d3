"""The small public core: the protocols for models, steps and executors, the registry, errors and files."""
