"""A profile says how to start a cluster."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from cohortrisk.core.options import Spec

WallTime = Annotated[
    str,
    # YAML reads an unquoted 4:00:00 as a number of seconds.
    BeforeValidator(lambda t: f"{t // 3600}:{t // 60 % 60:02}:{t % 60:02}" if isinstance(t, int) and t >= 3600 else t),
    Field(pattern=r"^(\d+-)?\d+:\d\d:\d\d$"),
]


class _Profile(Spec):
    workers: int | None = Field(None, ge=0, description="The number of workers; on Slurm, the most.")
    threads: int = Field(1, ge=1, description="Threads in each worker.")


class _OwnedProfile(_Profile):
    host: str | None = Field(None, description="The address that the scheduler listens on.")
    port: int = Field(0, ge=0, le=65535, description="The scheduler's port; 0 takes a free one.")
    dashboard: bool = Field(False, description="Serve Dask's dashboard, on loopback and without authentication.")


class LocalProfile(_OwnedProfile):
    """Worker processes run on this machine, one for each core unless told. The scheduler listens on loopback."""

    kind: Literal["local"] = "local"


class SlurmProfile(_OwnedProfile):
    """Workers are Slurm jobs, started and stopped to follow the work. The scheduler listens on this host's name."""

    kind: Literal["slurm"] = "slurm"
    min_workers: int = Field(0, ge=0, description="Workers to keep while there is no work.")
    workers_per_job: int = Field(1, ge=1, description="Worker processes in each Slurm job.")
    memory: str = Field("8GB", description="Memory for each Slurm job.")
    walltime: WallTime = Field("04:00:00", description="Each Slurm job's limit; workers retire shortly before it.")
    interface: str | None = Field(None, description="The network interface that workers listen on, such as ib0.")
    partition: str | None = None
    account: str | None = None
    directives: list[str] = Field([], description="More options for sbatch, such as --qos=long.")
    prologue: list[str] = Field([], description="Shell lines to run before a worker starts.")
    scheduler_walltime: WallTime | None = Field(
        None, description="Run the scheduler as its own Slurm job of this length."
    )


class KubernetesProfile(_Profile):
    """The cluster is a DaskCluster resource for the dask-kubernetes operator."""

    kind: Literal["kubernetes"] = "kubernetes"
    image: str = Field(description="An image with this version of cohortrisk; deploy/Dockerfile builds one.")
    name: str = Field("cohortrisk", pattern=r"^[a-z][a-z0-9-]{0,30}$")
    namespace: str = "default"
    memory: str = Field("8Gi", description="Memory for each worker.")
    volume_claim: str | None = Field(None, description="A shared volume for stores and runs, mounted at /data.")
    env_secret: str | None = Field(None, description="A secret whose keys become environment variables, as for S3.")
    address: str | None = Field(None, description="The scheduler's tls:// address for clients outside Kubernetes.")


Profile = Annotated[LocalProfile | SlurmProfile | KubernetesProfile, Field(discriminator="kind")]
