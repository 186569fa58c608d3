"""This module runs the ``simulate clinical`` step."""

from functools import partial

from cohortrisk.clinical.spec import SimulateClinical
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, GroupSize, Upstream
from cohortrisk.fusion.simulation import simulate_clinical
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.sources.shape import Shape
from cohortrisk.simulation.running import run_simulation, study_summary

OUTPUTS = ("clinical.tsv", "labels.tsv", "genotypes.bed", "genotypes.bim", "genotypes.fam", "panel.txt")


def estimate(spec: SimulateClinical, upstream: Upstream) -> Estimate:
    genotyped = spec.people_with_genotypes
    return Estimate(
        f"{spec.samples:,} simulated people, {genotyped:,} with genotypes",
        scratch=200 * spec.samples + spec.snps * genotyped // 4,
        driver_memory=BASE_MEMORY + 800 * spec.samples + spec.snps * genotyped,
        makes=Shape(genotyped, spec.snps, Encoding(), stored_bytes=spec.snps * genotyped // 4),
        holds=partial(GroupSize, spec.samples),
    )


def run(spec: SimulateClinical, executor: Executor) -> Record:
    return run_simulation(spec, executor, simulate_clinical, OUTPUTS)


summary = study_summary
