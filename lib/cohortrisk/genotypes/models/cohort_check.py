"""Checking a cohort against a haplotype score, for faults that matching alleles cannot see.

An A/T or C/G SNP matches on either strand, so only people's calls can show that it is on the wrong one. A cohort may
be joined from plates or files, of which only one is wrong, so every run of consecutive people is tested as well as the
whole. The limits are far beyond any ancestry, and beyond studies of cases alone.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cohortrisk.core.outcomes import column_name
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.call_evidence import EVIDENCE, EXCESS_COLUMN, PAIR_COLUMN, witness_column, witness_rows
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore

# The greatest shares of people that a real population is allowed: with over two DQ calls; with two copies of an allele
# that is rare in the model; and, among those whose other tags call both haplotypes, with two copies of a further tag.
_MOST_EXCESS, _MOST_HOMOZYGOUS, _MOST_HOMOZYGOUS_STRAYS = 0.35, 0.25, 0.04
# Among an allele's carriers, this share is homozygous only once its frequency is 0.8.
_MOST_HOMOZYGOUS_CARRIERS = 2 / 3
# People with excess calls may have been put together, as in a file of test cases.
_FEWEST_EXCESS_IN_A_RUN = 40
_RARE = 0.1
# Frequencies this near the model's are those of its own population.
_NEAR = 0.05
_FALSE_ALARMS = 1e-4
TRUST_CALLS = "If the people were chosen by these genotypes, pass --trust-calls."


def _is_too_many(count: int, people: int, most: float, tests: int = 1) -> bool:
    """Whether chance cannot explain this count at a true share of ``most``, by Chernoff's bound on the binomial."""
    if count <= most * people:
        return False
    surprise = count * math.log(count / people / most)
    if rest := people - count:
        surprise += rest * math.log(rest / people / (1 - most))
    return surprise > math.log(tests / _FALSE_ALARMS)


@dataclass
class _Marked:
    """Some of the ``tested`` people: their ``ranks`` among those, and their ``places`` in the cohort."""

    tested: int = 0
    ranks: list[np.ndarray] = field(default_factory=list)
    places: list[np.ndarray] = field(default_factory=list)

    def add(self, marked: np.ndarray, tested: np.ndarray, start: int) -> None:
        self.ranks.append(self.tested + np.flatnonzero(marked[tested]))
        self.places.append(start + np.flatnonzero(marked & tested))
        self.tested += int(np.count_nonzero(tested))

    @property
    def count(self) -> int:
        return sum(map(len, self.ranks))

    def crowd(self, most: float, fewest_in_a_run: int = 2) -> str:
        """Words for the whole, or else for the longest run of people tried, in which too many are marked; or none."""
        count = self.count
        if _is_too_many(count, self.tested, most):
            return f"{count:,} of {self.tested:,} people"
        ranks, places = np.concatenate(self.ranks), np.concatenate(self.places)
        while count >= fewest_in_a_run:
            spans = ranks[count - 1 :] - ranks[: len(ranks) - count + 1] + 1
            first = int(spans.argmin())
            if _is_too_many(count, int(spans[first]), most, self.tested):
                where = f"numbers {places[first] + 1:,} to {places[first + count - 1] + 1:,} in the inputs' order"
                return f"{count:,} of a run of {spans[first]:,} people ({where}, so perhaps one plate or file)"
            count = count * 3 // 4
        return ""


@dataclass
class _Witness:
    """An A/T or C/G SNP, and what is seen of its allele that is the rarer in the model, at ``frequency``."""

    name: str
    frequency: float
    is_tag: bool
    homozygous: _Marked = field(default_factory=_Marked)
    heterozygous: int = 0

    def fault(self, like_the_model: bool) -> str:
        marked, carriers = self.homozygous, self.homozygous.count + self.heterozygous
        who = ""
        if self.is_tag or self.frequency < _RARE:
            who = marked.crowd(_MOST_HOMOZYGOUS_STRAYS if self.is_tag else _MOST_HOMOZYGOUS)
            # The people of a wrong plate may be spread among the others.
            if not who and _is_too_many(marked.count, carriers, _MOST_HOMOZYGOUS_CARRIERS):
                who = f"{marked.count:,} of {carriers:,} carriers"
        elif like_the_model and _is_too_many(carriers + marked.count, 2 * marked.tested, 0.5 + _NEAR):
            seen = (carriers + marked.count) / (2 * marked.tested)
            return f"{self.name} has a frequency of {seen:.0%} where the model has {self.frequency:.0%}"
        if not who:
            return ""
        if self.is_tag:
            return f"{self.name} is homozygous in {who} whose other tags already call both DQ haplotypes"
        return f"{self.name} is homozygous in {who} for an allele whose frequency in the model is {self.frequency:.0%}"


@dataclass(frozen=True)
class Fault:
    """Why a cohort cannot be scored rightly, and the rows of its variants whose calls are in doubt."""

    text: str
    cohort_rows: np.ndarray


class CohortCheck:
    """Pass every table of scores through ``observed``, in order, and then ask for ``fault`` and ``notes``."""

    def __init__(self, id_: str, model: HaplotypeScore, log: MatchLog) -> None:
        """``id_`` names what is being scored: the ``model``, or another on its variants."""
        self._id = id_
        self._model, self._people, self._excess = model, 0, _Marked()
        self._pairs = np.zeros((len(model.haplotypes),) * 2, np.int64)
        self._in_excess = np.zeros_like(self._pairs)
        self._names = log.query.ids.iloc[log.decided_by].tolist()
        self._cohort_rows = log.matches.row[log.decided_by]
        self._tags_used = log.used[model.tag_rows]
        self._witnesses = {
            row: _Witness(
                self._name_of(row), min(model.frequencies[row], 1 - model.frequencies[row]), row in model.tag_rows
            )
            for row in witness_rows(model, log)
        }

    def _name_of(self, row: int) -> str:
        tagged = dict(zip(self._model.tag_rows.tolist(), self._model.haplotypes, strict=False))
        return f"{self._names[row]} (the tag of {tagged[row]})" if row in tagged else self._names[row]

    def observed(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table without the columns that the model made only for this check."""
        for row, witness in self._witnesses.items():
            copies = table[column_name(self._id, witness_column(row))].to_numpy()
            witness.homozygous.add(copies == 2, copies >= 0, self._people)
            witness.heterozygous += int(np.count_nonzero(copies == 1))
        # Someone with no genotypes has NaN here, if other models scored them.
        pairs, excess = (table[column_name(self._id, name)].to_numpy() for name in (PAIR_COLUMN, EXCESS_COLUMN))
        genotyped, excess = pairs >= 0, excess == 1
        self._excess.add(excess, genotyped, self._people)
        for counts, people in ((self._pairs, genotyped), (self._in_excess, excess)):
            counts += np.bincount(pairs[people].astype(np.intp), minlength=counts.size).reshape(counts.shape)
        self._people += len(table)
        return table.drop(columns=[name for name in table if name.startswith(column_name(self._id, EVIDENCE))])

    def _is_like_the_model(self) -> bool:
        """Whether the DQ haplotypes are as common as in the model's own population."""
        seen = (self._pairs.sum(axis=0) + self._pairs.sum(axis=1)) / max(2 * self._pairs.sum(), 1)
        apart = np.abs(seen[: len(self._tags_used)] - self._model.haplotype_frequencies[:-1])
        return bool(apart[self._tags_used].max(initial=0) < _NEAR)

    def fault(self) -> Fault | None:
        if not self._people:
            return None
        id_, like_the_model = self._id, self._is_like_the_model()
        if faults := {row: said for row, witness in self._witnesses.items() if (said := witness.fault(like_the_model))}:
            return Fault(
                f"{id_}: {'; '.join(faults.values())}. That fits only the other strand, which the alleles of an A/T or "
                "C/G SNP cannot show. Put those calls on the forward strand, as `plink --flip` does.",
                self._cohort_rows[list(faults)],
            )
        if who := self._excess.crowd(_MOST_EXCESS, _FEWEST_EXCESS_IN_A_RUN):
            carriers = self._in_excess.sum(axis=0) + self._in_excess.sum(axis=1)
            commonest = self._name_of(self._model.tag_rows[carriers[: len(self._tags_used)].argmax()])
            return Fault(
                f"{id_}: {who} have over two DQ haplotypes called, which no population has. The tags' alleles may be "
                f"swapped or miscalled; among the haplotypes kept for them, the commonest is by {commonest}.",
                self._cohort_rows[self._model.tag_rows[self._tags_used]],
            )
        return None

    def notes(self) -> list[str]:
        """What is too little to refuse a cohort for, as it always is in a cohort of two or three."""
        strays = [
            f"{self._id}: {witness.name} is homozygous in {witness.homozygous.count:,} of those whose other tags "
            "already call both DQ haplotypes. Check its strand."
            for witness in self._witnesses.values()
            if witness.is_tag and witness.homozygous.count > witness.heterozygous
        ]
        if strays or self._excess.count <= _MOST_EXCESS * self._excess.tested:
            return strays
        return [
            f"{self._id}: {self._excess.count:,} of {self._excess.tested:,} people have over two DQ haplotypes called. "
            "They are too few to judge; check the strand of the A/T and C/G tags."
        ]
