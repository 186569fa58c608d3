"""Type 1 diabetes scores with a term for the pair of DQ haplotypes, plus linear parts: GRS1 and GRS2."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cohortrisk.core.model import Columns
from cohortrisk.core.outcomes import Verdict
from cohortrisk.genotypes.hardy_weinberg import genotype_frequencies, variant_weights
from cohortrisk.genotypes.kernel.terms import COPIES, LACKING_CHANNEL, in_row_order
from cohortrisk.genotypes.matching.query import Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.models.call_evidence import CountedCopies
from cohortrisk.genotypes.models.haplotypes import call_haplotypes
from cohortrisk.genotypes.models.panel import PanelModel, builtin_table
from cohortrisk.genotypes.models.score_distribution import sum_distribution
from cohortrisk.genotypes.models.sum_model import BoundModel
from cohortrisk.genotypes.options import MatchOptions

_FLAGS = ["", "excess_calls", "dq_imputed"]


class HaplotypeScore(PanelModel):
    """Haplotypes are numbered in tie-break order, with X, which no tag marks, last."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        haplotypes = builtin_table(name, "haplotypes")
        self.haplotypes = [*haplotypes["haplotype"], "X"]
        self.tag_rows = pd.Index(self.variants["id"]).get_indexer(haplotypes["id"])
        self.key_tags = haplotypes["essential"].to_numpy()
        tagged = self.frequencies[self.tag_rows]
        self.haplotype_frequencies = np.append(tagged, 1 - tagged.sum())
        self.pair_chances = np.outer(self.haplotype_frequencies, self.haplotype_frequencies).ravel()
        betas = np.append(self.variants["beta"].to_numpy()[self.tag_rows], 0)
        self.pair_values = betas[:, None] + betas
        for first, second, beta in builtin_table(name, "pairs").itertuples(index=False):
            pair = self.haplotypes.index(first), self.haplotypes.index(second)
            self.pair_values[pair] = self.pair_values[pair[::-1]] = beta
        self.values = self.variants["beta"].to_numpy()[:, None] * COPIES
        self.query = replace(self.query, weights=variant_weights(self.values, self.frequencies))
        self.parts = {part: (self.variants["part"] == part).to_numpy() for part in self.card["linear_parts"]}

    def pair_terms(self, used: np.ndarray) -> np.ndarray:
        """The DQ term that each pair of haplotypes gets, in the order of ``pair_chances``, from the ``used`` tags."""
        carried = np.eye(len(self.haplotypes))[:-1]
        copies = (carried[:, :, None] + carried[:, None]).reshape(len(carried), -1)
        copies[~used[self.tag_rows]] = np.nan
        return call_haplotypes(copies, self.pair_values, self.haplotype_frequencies).term

    def _linear_terms(self, chosen: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The values and chances of each chosen variant that is not a tag."""
        rows = np.setdiff1d(np.flatnonzero(chosen), self.tag_rows)
        return list(zip(self.values[rows], genotype_frequencies(self.frequencies[rows]), strict=True))

    def linear_distribution(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As ``distribution``, for the sum of the ``chosen`` variants that are not tags."""
        return sum_distribution(self._linear_terms(chosen))

    def distribution(self, used: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Scores on a fine grid and their probabilities, with all variants independent and in equilibrium.

        Variants that are not ``used`` are absent, and count as they do in scoring.
        """
        used = np.ones(len(self.variants), bool) if used is None else used
        grid, mass = sum_distribution([(self.pair_terms(used), self.pair_chances), *self._linear_terms(used)])
        return grid + sum(values @ chances for values, chances in self._linear_terms(~used)), mass

    def bind(self, index: VariantIndex, options: MatchOptions) -> "BoundHaplotypeScore":
        found = self.as_panel(variant_weights(self.values, self.frequencies)).bind(index, options)
        linear = [
            found.terms(chosen, self.values, channel, weigh=True)
            for channel, chosen in enumerate(self.parts.values(), 1)
        ]
        counted = CountedCopies.of(self, found.log, 1 + len(self.parts))
        terms = in_row_order(*linear, counted.terms(found))
        expected = [found.expected_for_absent(chosen, self.values) for chosen in self.parts.values()]
        return BoundHaplotypeScore(terms, counted.channels, found.log, self, expected, options.min_coverage, counted)


def score_on(query: Query) -> HaplotypeScore | None:
    """The built-in score whose variants these are, if there is one."""
    for name in ("t1d-grs2", "t1d-grs1"):
        if query.curated and builtin_table(name, "variants")["id"].tolist() == query.ids.tolist():
            return HaplotypeScore(name)
    return None


@dataclass
class BoundHaplotypeScore(BoundModel):
    model: HaplotypeScore
    expected_for_absent: list[float]
    min_coverage: float
    counted: CountedCopies

    def finish(self, sums: np.ndarray) -> Columns:
        model, log = self.model, self.log
        tag_present, tag_shares = log.used[model.tag_rows], log.shares[model.tag_rows]
        calls = self.counted.haplotypes(sums)
        parts = {"dq": calls.term}
        for channel, (name, expected) in enumerate(zip(model.parts, self.expected_for_absent, strict=True), 1):
            parts[name] = sums[channel] + expected
        # A tag without a call costs a person nothing once both haplotypes are called.
        lacking = sums[LACKING_CHANNEL] + log.lacking_share - tag_shares[~tag_present].sum() + tag_shares @ calls.unseen
        columns = Verdict(lacking, self.min_coverage).columns(
            {"": np.sum(list(parts.values()), axis=0), **parts}, calls.unseen[model.key_tags].any(axis=0)
        )
        imputed = calls.unseen.any(axis=0)
        names = [*model.haplotypes, "?"]
        first, second = (
            (call + (imputed & (call == len(tag_shares)))).astype(np.int16) for call in (calls.first, calls.second)
        )
        pairs = [f"{one}/{other}" for one in names for other in names]
        return {
            **columns,
            "dq_call": pd.Categorical.from_codes(first * len(names) + second, pairs),
            "flags": pd.Categorical.from_codes((calls.called > 2) + 2 * imputed, _FLAGS),
            **self.counted.evidence(sums, calls),
        }
