"""From a specification to tasks to finished outputs, and the state of a run."""
