"""Genotype entropy over a panel, in all and for each chromosome."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.core.model import Columns
from cohortrisk.core.outcomes import Verdict
from cohortrisk.genotypes.kernel.terms import LACKING_CHANNEL, in_row_order
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.models.call_evidence import CountedCopies
from cohortrisk.genotypes.models.entropy import entropy_values, surprisal_values
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.panel import PanelModel
from cohortrisk.genotypes.models.sum_model import BoundModel
from cohortrisk.genotypes.options import MatchOptions

_SURPRISAL = "surprisal"


class EntropyScore(PanelModel):
    """There are no effect sizes here, so every variant has the same weight when coverage is judged."""

    def bind(self, index: VariantIndex, options: MatchOptions) -> "BoundEntropy":
        found = self.as_panel(np.ones(len(self.variants))).bind(index, options)
        chrom, entropy = self.variants["chrom"], entropy_values(self.frequencies)
        sums = {f"chr{name}": ((chrom == name).to_numpy(), entropy) for name in sorted(chrom.unique(), key=int)}
        sums[_SURPRISAL] = np.ones(len(chrom), bool), surprisal_values(self.frequencies)
        terms = [
            found.terms(chosen, values, channel, weigh=name == _SURPRISAL)
            for channel, (name, (chosen, values)) in enumerate(sums.items(), 1)
        ]
        expected = {name: found.expected_for_absent(*each) for name, each in sums.items()}
        counted = CountedCopies.of(HaplotypeScore(self.card["variants_of"]), found.log, len(sums) + 1)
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
