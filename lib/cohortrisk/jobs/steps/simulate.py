"""The ``simulate`` step."""

from cohortrisk import files
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.models.haplotype_score import HaplotypeScore
from cohortrisk.readers.blocks import Encoding
from cohortrisk.schemas.steps import Simulate
from cohortrisk.simulate.genotypes import MODEL, simulate_genotypes
from cohortrisk.version import __version__

OUTPUTS = ("genotypes.bed", "genotypes.bim", "genotypes.fam", "labels.tsv")


def estimate(spec: Simulate, upstream: Upstream) -> Estimate:
    variants = len(HaplotypeScore(MODEL).variants)
    return Estimate(
        f"{spec.samples:,} simulated people",
        scratch=150 * spec.samples,
        driver_memory=BASE_MEMORY + 500 * spec.samples,
        makes=Shape(spec.samples, variants, Encoding(), stored_bytes=variants * spec.samples // 4),
    )


def run(spec: Simulate, context: StepContext) -> Record:
    fingerprint = files.fingerprint(__version__, spec.model_dump(exclude={"out", "overwrite"}))
    if record := context.reuse_or_begin(fingerprint, OUTPUTS):
        return record
    context.stage("simulating")
    return context.publish(simulate_genotypes(spec, context.staging))
