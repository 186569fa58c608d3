"""A whole job is checked, and its steps estimated, before any work starts."""

from cohortrisk.core.errors import InputError
from cohortrisk.core.step import Estimate, Upstream, step_of
from cohortrisk.engine.job import Job


def plan_job(job: Job) -> dict[str, Estimate]:
    """Estimate each step, or raise for the first input that is missing or unusable."""
    upstream, estimates = Upstream(), {}
    for name, step in job.steps.items():
        try:
            estimates[name] = step_of(step).estimate(step, upstream)
        except InputError as error:
            raise InputError(f"Step {name}: {error}") from None
        upstream.add(step, estimates[name])
    return estimates
