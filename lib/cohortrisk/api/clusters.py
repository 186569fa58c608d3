"""This module has the functions that start and stop a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, get_args

from cohortrisk.api.arguments import Where, located
from cohortrisk.api.signatures import with_keywords_of
from cohortrisk.core.validation import make_spec
from cohortrisk.engine.cluster.profile import LocalProfile, Profile

if TYPE_CHECKING:
    from cohortrisk.api import keywords

_PROFILES = {kind.model_fields["kind"].default: kind for kind in get_args(get_args(Profile)[0])}


@with_keywords_of(_PROFILES, more=[])
def cluster_start(
    folder: Where,
    *,
    profile: Where | None = None,
    foreground: bool = False,
    **settings: Unpack[keywords.ClusterStartKeywords],
) -> dict[str, Any]:
    """Start a cluster that outlives this process, and give its status.

    Parameters
    ----------
    folder
        The folder for the cluster's address and keys.
    profile
        A YAML file of settings, which the other keywords override. By default the workers run on this machine.
    foreground
        If true, the cluster runs in this process until it is stopped.
    """
    from cohortrisk.engine.cluster import lifecycle

    base = lifecycle.read_profile(located("profile", profile)) if profile else LocalProfile()
    changes = {name: value for name, value in settings.items() if value is not None}
    lifecycle.start(
        located("folder", folder), make_spec(type(base), base.model_dump() | changes), foreground=foreground
    )
    return cluster_status(folder)


def cluster_status(folder: Where) -> dict[str, Any]:
    """Give the state of the cluster in this folder, as ``cluster status --json`` prints it."""
    from cohortrisk.engine.cluster import lifecycle

    return lifecycle.status(located("folder", folder))


def cluster_stop(folder: Where) -> None:
    """Stop the cluster in this folder."""
    from cohortrisk.engine.cluster import lifecycle

    lifecycle.stop(located("folder", folder))
