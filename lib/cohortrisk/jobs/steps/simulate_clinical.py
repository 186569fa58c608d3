"""The ``simulate clinical`` step."""

from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.jobs.simulation import run_simulation, study_summary
from cohortrisk.readers.blocks import Encoding
from cohortrisk.schemas.clinical import SimulateClinical
from cohortrisk.simulate.clinical import simulate_clinical

OUTPUTS = ("clinical.tsv", "labels.tsv", "genotypes.bed", "genotypes.bim", "genotypes.fam", "panel.txt")


def estimate(spec: SimulateClinical, upstream: Upstream) -> Estimate:
    genotyped = spec.people_with_genotypes
    return Estimate(
        f"{spec.samples:,} simulated people, {genotyped:,} with genotypes",
        scratch=200 * spec.samples + spec.snps * genotyped // 4,
        driver_memory=BASE_MEMORY + 800 * spec.samples + spec.snps * genotyped,
        makes=Shape(genotyped, spec.snps, Encoding(), stored_bytes=spec.snps * genotyped // 4),
    )


def run(spec: SimulateClinical, context: StepContext) -> Record:
    return run_simulation(spec, context, simulate_clinical, OUTPUTS)


summary = study_summary
