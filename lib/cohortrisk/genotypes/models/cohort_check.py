"""This module checks a cohort against a haplotype score, for faults that the matching of alleles cannot show.

An A/T or C/G SNP matches on either strand, so only people's calls can show that it is on the wrong one. A cohort may be
joined from plates or files, of which only one is wrong, so every run of consecutive people is tested as well as the
whole. The limits are far beyond any ancestry, and beyond studies of cases alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
    """Say whether chance cannot explain this count at a true share of ``most``, by Chernoff's bound on the binomial."""
    if count <= most * people:
        return False
    surprise = count * math.log(count / people / most)
    if rest := people - count:
        surprise += rest * math.log(rest / people / (1 - most))
    return surprise > math.log(tests / _FALSE_ALARMS)


@dataclass(frozen=True)
class _Marked:
    """Of some ``people``, so many were ``tested``. The marked ones have these ``ranks`` among those, and ``places``."""

    people: int
    tested: int
    ranks: np.ndarray
    places: np.ndarray

    @staticmethod
    def of(marked: np.ndarray, tested: np.ndarray) -> "_Marked":
        ranks, places = np.flatnonzero(marked[tested]), np.flatnonzero(marked & tested)
        return _Marked(len(marked), int(np.count_nonzero(tested)), ranks, places)

    @staticmethod
    def joined(blocks: Sequence["_Marked"]) -> "_Marked":
        people, tested, ranks, places = 0, 0, [], []
        for block in blocks:
            ranks.append(tested + block.ranks)
            places.append(people + block.places)
            people, tested = people + block.people, tested + block.tested
        return _Marked(people, tested, np.concatenate(ranks), np.concatenate(places))

    @property
    def count(self) -> int:
        return len(self.ranks)

    def crowd(self, most: float, fewest_in_a_run: int = 2) -> str:
        """Describe the whole, or else the longest run tried, in which too many are marked. Give no text if none is."""
        count = self.count
        if _is_too_many(count, self.tested, most):
            return f"{count:,} of {self.tested:,} people"
        ranks, places = self.ranks, self.places
        while count >= fewest_in_a_run:
            spans = ranks[count - 1 :] - ranks[: len(ranks) - count + 1] + 1
            first = int(spans.argmin())
            if _is_too_many(count, int(spans[first]), most, self.tested):
                where = f"numbers {places[first] + 1:,} to {places[first + count - 1] + 1:,} in the inputs' order"
                return f"{count:,} of a run of {spans[first]:,} people ({where}, so perhaps one plate or file)"
            count = count * 3 // 4
        return ""


@dataclass(frozen=True)
class _Witness:
    """A witness is an A/T or C/G SNP. These are the counts of the allele that the model has rarer, at ``frequency``."""

    name: str
    frequency: float
    is_tag: bool
    homozygous: _Marked
    heterozygous: int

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
    """A ``Fault`` says why a cohort cannot be scored rightly, and gives the cohort's rows whose calls are in doubt."""

    text: str
    cohort_rows: np.ndarray


class CallCounts(NamedTuple):
    """``CallCounts`` hold all that the check needs to know of one block of people.

    ``pairs`` counts each pair of haplotypes, and ``pairs_in_excess`` does so among the people with ``excess`` calls.
    The last two fields have an entry for each witness.
    """

    pairs: np.ndarray
    pairs_in_excess: np.ndarray
    excess: _Marked
    homozygous: list[_Marked]
    heterozygous: list[int]


class Judgement(NamedTuple):
    """A ``Judgement`` has the ``fault`` of a cohort, if it has one, and ``notes`` on lesser doubts."""

    fault: Fault | None
    notes: list[str]


class CohortCheck:
    """A ``CohortCheck`` judges the calls for the model ``id_``, which is the ``model`` or another on its variants."""

    def __init__(self, id_: str, model: HaplotypeScore, log: MatchLog) -> None:
        self._id, self._model, self._witness_rows = id_, model, witness_rows(model, log)
        self._names = log.query.ids.iloc[log.decided_by].tolist()
        self._cohort_rows = log.matches.row[log.decided_by]
        self._tags_used = log.used[model.tag_rows]

    def _name_of(self, row: int) -> str:
        tagged = dict(zip(self._model.tag_rows.tolist(), self._model.haplotypes, strict=False))
        return f"{self._names[row]} (the tag of {tagged[row]})" if row in tagged else self._names[row]

    def evidence_columns(self, table: pd.DataFrame) -> list[str]:
        """List the columns that the model made only for this check."""
        return [name for name in table if name.startswith(column_name(self._id, EVIDENCE))]

    def count(self, table: pd.DataFrame) -> CallCounts:
        """Count the evidence in one block of the scores."""
        copies = [table[column_name(self._id, witness_column(row))].to_numpy() for row in self._witness_rows]
        # Someone with no genotypes has NaN here, if other models scored them.
        pairs, excess = (table[column_name(self._id, name)].to_numpy() for name in (PAIR_COLUMN, EXCESS_COLUMN))
        genotyped, excess, haplotypes = pairs >= 0, excess == 1, len(self._model.haplotypes)
        in_all, in_excess = (
            np.bincount(pairs[people].astype(np.intp), minlength=haplotypes**2).reshape(haplotypes, haplotypes)
            for people in (genotyped, excess)
        )
        homozygous = [_Marked.of(each == 2, each >= 0) for each in copies]
        heterozygous = [int(np.count_nonzero(each == 1)) for each in copies]
        return CallCounts(in_all, in_excess, _Marked.of(excess, genotyped), homozygous, heterozygous)

    def judge(self, blocks: Sequence[CallCounts]) -> Judgement:
        """Judge the whole cohort from the counts of all its blocks, in their order."""
        frequencies, witnesses = self._model.frequencies, {}
        for number, row in enumerate(self._witness_rows):
            witnesses[row] = _Witness(
                self._name_of(row),
                min(frequencies[row], 1 - frequencies[row]),
                row in self._model.tag_rows,
                _Marked.joined([block.homozygous[number] for block in blocks]),
                sum(block.heterozygous[number] for block in blocks),
            )
        excess = _Marked.joined([block.excess for block in blocks])
        pairs, in_excess = np.sum([(block.pairs, block.pairs_in_excess) for block in blocks], axis=0)
        return Judgement(self._fault(witnesses, excess, pairs, in_excess), self._notes(witnesses, excess))

    def _is_like_the_model(self, pairs: np.ndarray) -> bool:
        """Say whether the DQ haplotypes are as common as in the model's own population."""
        seen = (pairs.sum(axis=0) + pairs.sum(axis=1)) / max(2 * pairs.sum(), 1)
        apart = np.abs(seen[: len(self._tags_used)] - self._model.haplotype_frequencies[:-1])
        return bool(apart[self._tags_used].max(initial=0) < _NEAR)

    def _fault(
        self, witnesses: dict[int, _Witness], excess: _Marked, pairs: np.ndarray, in_excess: np.ndarray
    ) -> Fault | None:
        id_, like_the_model = self._id, self._is_like_the_model(pairs)
        if faults := {row: said for row, witness in witnesses.items() if (said := witness.fault(like_the_model))}:
            return Fault(
                f"{id_}: {'; '.join(faults.values())}. That fits only the other strand, which the alleles of an A/T or "
                "C/G SNP cannot show. Put those calls on the forward strand, as `plink --flip` does.",
                self._cohort_rows[list(faults)],
            )
        if who := excess.crowd(_MOST_EXCESS, _FEWEST_EXCESS_IN_A_RUN):
            carriers = in_excess.sum(axis=0) + in_excess.sum(axis=1)
            commonest = self._name_of(self._model.tag_rows[carriers[: len(self._tags_used)].argmax()])
            return Fault(
                f"{id_}: {who} have over two DQ haplotypes called, which no population has. The tags' alleles may be "
                f"swapped or miscalled; among the haplotypes kept for them, the commonest is by {commonest}.",
                self._cohort_rows[self._model.tag_rows[self._tags_used]],
            )
        return None

    def _notes(self, witnesses: dict[int, _Witness], excess: _Marked) -> list[str]:
        """Note what is too little to refuse a cohort for, as it always is in a cohort of two or three."""
        strays = [
            f"{self._id}: {witness.name} is homozygous in {witness.homozygous.count:,} of those whose other tags "
            "already call both DQ haplotypes. Check its strand."
            for witness in witnesses.values()
            if witness.is_tag and witness.homozygous.count > witness.heterozygous
        ]
        if strays or excess.count <= _MOST_EXCESS * excess.tested:
            return strays
        return [
            f"{self._id}: {excess.count:,} of {excess.tested:,} people have over two DQ haplotypes called. "
            "They are too few to judge; check the strand of the A/T and C/G tags."
        ]
