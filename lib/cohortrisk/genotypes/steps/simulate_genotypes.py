"""This module runs the ``simulate genotypes`` step."""

from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.simulation import MODEL, simulate_genotypes
from cohortrisk.genotypes.sources.shape import Shape
from cohortrisk.genotypes.spec import SimulateGenotypes
from cohortrisk.simulation.running import run_simulation, study_summary

OUTPUTS = ("genotypes.bed", "genotypes.bim", "genotypes.fam", "labels.tsv")


def estimate(spec: SimulateGenotypes, upstream: Upstream) -> Estimate:
    variants = len(HaplotypeScore(MODEL).variants)
    return Estimate(
        f"{spec.samples:,} simulated people",
        scratch=150 * spec.samples,
        driver_memory=BASE_MEMORY + 500 * spec.samples,
        makes=Shape(spec.samples, variants, Encoding(), stored_bytes=variants * spec.samples // 4),
    )


def run(spec: SimulateGenotypes, executor: Executor) -> Record:
    return run_simulation(spec, executor, simulate_genotypes, OUTPUTS)


summary = study_summary
