"""This module scores genotype entropy over a panel, in all and for each chromosome."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.model import Columns
from cohortrisk.core.model_folder import CARD
from cohortrisk.core.model_loading import folder_beside
from cohortrisk.core.outcomes import Verdict
from cohortrisk.genotypes.kernel.terms import LACKING_CHANNEL, in_row_order
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.models.call_evidence import CountedCopies
from cohortrisk.genotypes.models.entropy import entropy_values, surprisal_values
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.sum_model import BoundModel, SumModel
from cohortrisk.genotypes.models.table_folder import Card, read_card
from cohortrisk.genotypes.options import MatchOptions

_SURPRISAL = "surprisal"


class _Card(Card):
    variants_of: str


class EntropyScore(SumModel):
    """An ``EntropyScore`` reads the variants of a haplotype score. All have the same weight when coverage is judged."""

    def __init__(self, folder: Path) -> None:
        self.id, self.source, self.card = folder.name, str(folder), read_card(folder, _Card)
        self.variants_of = score = HaplotypeScore(folder_beside(folder, self.card["variants_of"]))
        self.fingerprint = files.fingerprint([files.content_fingerprint(folder / CARD), *score.checksums])
        self.query, self.size = replace(score.query, weights=None), score.size

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(path)

    def describe(self) -> dict[str, Any]:
        return self.card | {key: self.variants_of.describe()[key] for key in ("rows", "builds")}

    def bind(self, index: VariantIndex, options: MatchOptions) -> "BoundEntropy":
        chrom, frequencies = self.variants_of.variants["chrom"].str.removeprefix("chr"), self.variants_of.frequencies
        found = Panel(self.id, self.query, frequencies, np.ones(len(chrom))).bind(index, options)
        names = sorted(chrom.unique(), key=lambda name: (not name.isdecimal(), name.zfill(2)))
        sums = {f"chr{name}": ((chrom == name).to_numpy(), entropy_values(frequencies)) for name in names}
        sums[_SURPRISAL] = np.ones(len(chrom), bool), surprisal_values(frequencies)
        terms = [
            found.terms(chosen, values, channel, weigh=name == _SURPRISAL)
            for channel, (name, (chosen, values)) in enumerate(sums.items(), 1)
        ]
        expected = {name: found.expected_for_absent(*each) for name, each in sums.items()}
        counted = CountedCopies.of(self.variants_of, found.log, len(sums) + 1)
        terms.append(counted.terms(found))
        return BoundEntropy(in_row_order(*terms), counted.channels, found.log, expected, options.min_coverage, counted)


@dataclass
class BoundEntropy(BoundModel):
    expected_for_absent: dict[str, float]
    min_coverage: float
    counted: CountedCopies

    def finish(self, sums: np.ndarray) -> Columns:
        results = {name: sums[n] + expected for n, (name, expected) in enumerate(self.expected_for_absent.items(), 1)}
        total = sum(values for name, values in results.items() if name != _SURPRISAL)
        verdict = Verdict(sums[LACKING_CHANNEL] + self.log.lacking_share, self.min_coverage)
        evidence = self.counted.evidence(sums, self.counted.haplotypes(sums))
        return verdict.columns({"": np.asarray(total), **results}) | evidence
