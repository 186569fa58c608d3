"""The engine plans and runs a job, and keeps its state. It knows no kind of data."""
