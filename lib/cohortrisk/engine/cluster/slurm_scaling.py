"""This module starts and stops whole Slurm jobs to follow the work.

Dask's own scaling counts workers. With several in a job, it cancels a queued job to be rid of one of its workers, and
never replaces a job that has ended.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from typing import Any, NoReturn

from cohortrisk.engine.cluster.profile import SlurmProfile
from cohortrisk.engine.cluster.slurm import queued_jobs

DEFAULT_MOST_WORKERS = 10
# Matching and finalising run between a job's stages, and workers should outlast those gaps.
_IDLE_SECONDS = 30
# Slurm's controller serves a whole site, so it is asked seldom.
_QUEUE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 600

_log = logging.getLogger(__name__)


def jobs_wanted(profile: SlurmProfile, workers: int) -> int:
    """Count the jobs that hold this many workers, within the profile's limits."""
    most = DEFAULT_MOST_WORKERS if profile.workers is None else profile.workers
    workers = min(max(workers, profile.min_workers), most)
    return min(math.ceil(workers / profile.workers_per_job), max(most // profile.workers_per_job, 1))


class SlurmScaler:
    """This keeps as many jobs of a ``SLURMCluster`` queued or running as its scheduler has work for."""

    def __init__(self, cluster: Any, profile: SlurmProfile) -> None:
        self._cluster, self._profile = cluster, profile
        self._have_worked: set[str] = set()
        self._needed_at = self._asked_at = self._paused_until = time.monotonic()
        self._pause = 0

    def _workers_by_job(self) -> dict[str, list[Any]]:
        found = defaultdict(list)
        for worker in self._cluster.scheduler.workers.values():
            name = str(worker.name)
            found[name if name in self._cluster.worker_spec else name.rpartition("-")[0]].append(worker)
        return found

    async def _forget_ended_jobs(self, without_workers: set[str]) -> None:
        self._asked_at = time.monotonic()
        queued = await asyncio.to_thread(queued_jobs)
        ended = {n for n in without_workers if getattr(self._cluster.workers.get(n), "job_id", None) not in queued}
        if ended - self._have_worked:
            # Whatever broke them, such as a wrong prologue, is likely to break the next ones too.
            self._pause = min(max(2 * self._pause, _QUEUE_SECONDS), _LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
            _log.warning("A job ended before any worker of it came. See worker-*.log. Next try in %d s.", self._pause)
        elif ended:
            self._pause = 0
        self._have_worked -= ended
        if ended:
            await self._cluster.scale_down(ended)

    async def _end_spare_jobs(self, count: int) -> None:
        """End the jobs that have no workers, newest first, and then those whose workers are all idle."""
        workers = self._workers_by_job()
        idle = [name for name in reversed(self._cluster.worker_spec) if not any(w.processing for w in workers[name])]
        spare = sorted(idle, key=lambda name: bool(workers[name]))[:count]
        if addresses := [worker.address for name in spare for worker in workers[name]]:
            # This moves the results that they hold to the workers that stay.
            await self._cluster.scheduler.retire_workers(addresses, close_workers=True)
        self._have_worked -= set(spare)
        await self._cluster.scale_down(spare)

    async def _adjust(self) -> None:
        cluster, working = self._cluster, set(self._workers_by_job())
        self._have_worked |= working
        without_workers = set(cluster.worker_spec) - working
        if without_workers and time.monotonic() - self._asked_at > _QUEUE_SECONDS:
            await self._forget_ended_jobs(without_workers)
        wanted, now = jobs_wanted(self._profile, cluster.scheduler.adaptive_target()), time.monotonic()
        spare = len(cluster.worker_spec) - wanted
        if spare <= 0:
            self._needed_at = now
        if spare < 0 and now >= self._paused_until:
            cluster.scale(jobs=wanted)
            await cluster
        elif spare > 0 and now - self._needed_at > _IDLE_SECONDS:
            await self._end_spare_jobs(spare)

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._adjust()
            except Exception as error:
                # A busy controller fails sbatch and squeue now and then, which must not end the cluster.
                _log.warning("Could not adjust the Slurm jobs: %s", error)
            await asyncio.sleep(1)
