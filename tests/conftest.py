import pytest
from helpers import Cohort, cli, write_weights
from hypothesis import settings

import cohortrisk

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cohort():
    return Cohort.random()


@pytest.fixture
def weights(cohort, tmp_path):
    return write_weights(tmp_path / "w.txt", cohort.weights())


@pytest.fixture(scope="session")
def panel(tmp_path_factory):
    """300 simulated people at the 67 GRS2 variants, with no missing calls."""
    folder = tmp_path_factory.mktemp("panel")
    cohortrisk.simulate_cohort(out=folder / "simulated", samples=300, missing=0)
    return Cohort.of_store(cohortrisk.import_genotypes(folder / "simulated", folder / "store"))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A real cluster of two workers, under TLS."""
    folder = tmp_path_factory.mktemp("cluster") / "a cluster"
    cli("cluster", "start", folder, "--workers", 2)
    yield folder
    cli("cluster", "stop", folder)
