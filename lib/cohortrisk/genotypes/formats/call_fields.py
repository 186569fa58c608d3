"""This module interprets the per-person fields of a record, for VCF text, BCF and VCF Zarr alike."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.alleles_to_copies import ROUNDING, Record, RecordError, genotype_probabilities
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.variants import REF_ONLY, haploid_chromosome

# This is exact for the two to four decimals that imputation programs write.
DENOMINATOR = 10_000
# Minimac4 writes HDS, IMPUTE5 AP, and Beagle AP1 with AP2.
HAPLOTYPE_FIELDS = frozenset({"HDS", "AP", "AP1"})
DOSAGE_FIELDS = HAPLOTYPE_FIELDS | {"DS", "GP"}
READ_FIELDS = frozenset({"MIN_DP", "DP", "AD", "LAD", "GQ"})
USED_FIELDS = DOSAGE_FIELDS | READ_FIELDS | {"GT", "AP2", "LGT", "LAA", "LA", "FT"}
# DeepVariant marks a call of REF, and imputation servers a site that was on the array.
_PASSING = {"", ".", "PASS", "RefCall", "GENOTYPED", "GENOTYPED_ONLY", "IMPUTED"}
# Phred-scaled values give probabilities that add up to 1, or to at most 3 if the likeliest is written as 0.
_PHRED_TOTALS = 0.9, 3


class Fields(Protocol):
    """``Fields`` gives the fields of one record for each of its ``people``."""

    names: list[str]
    people: int

    def numbers(self, name: str) -> np.ndarray:
        """Give floats of shape (people, values), NaN where missing and beyond a person's last value."""

    def alleles(self, name: str) -> np.ndarray:
        """Give integers of shape (people, ploidy), -1 where missing and -2 beyond a person's ploidy."""

    def failed(self) -> np.ndarray:
        """Mark the people whose FT names a filter that their call failed, in an array of shape (people,)."""


def encoding_of(path: Path, fields: Collection[str], options: ReadOptions) -> Encoding:
    """Choose the encoding of a file that declares these fields: dosages where it has any, unless they are declined."""
    dosages = DOSAGE_FIELDS.intersection(fields)
    if dosages and not options.hard_calls:
        return Encoding(DENOMINATOR, probabilities="GP" in dosages or "DS" not in dosages)
    if fields and "GT" not in fields and "LGT" not in fields:
        wanted = "GT field. Leave out --hard-calls" if dosages else "GT, DS or GP field. Call genotypes"
        raise InputError(f"{path}: has no {wanted}.")
    return Encoding()


def quiet_nans(values: np.ndarray) -> np.ndarray:
    """Replace the signalling NaNs of htslib and VCF Zarr, which arithmetic would warn of, with plain ones."""
    return np.where(np.isnan(values), np.nan, values)


def names_a_failure(filters: str) -> bool:
    """Say whether a FILTER column, or a person's FT, names a filter that was failed."""
    return not _PASSING.issuperset(filters.split(";"))


def _alleles(fields: Fields) -> np.ndarray | None:
    if "GT" in fields.names:
        return fields.alleles("GT")
    if "LGT" not in fields.names:
        return None
    local = fields.alleles("LGT")
    if "LAA" in fields.names:
        known = np.column_stack([np.zeros(fields.people), fields.numbers("LAA")])
    else:
        known = fields.numbers("LA") if "LA" in fields.names else np.zeros((fields.people, 1))
    known = np.column_stack([np.nan_to_num(known[:, 0]), known[:, 1:], np.full(fields.people, np.nan)])
    named = np.take_along_axis(known, np.clip(local, 0, known.shape[1] - 1), axis=1)
    if not ((named >= 0) & (named < 2**15)).all():
        raise RecordError("LGT names a local allele that LAA does not list. Correct the record")
    return np.where(local < 0, local, named).astype(np.int32)


def _without_reads(fields: Fields) -> np.ndarray:
    """Mark the calls without reads, which some callers write as 0/0. A reference block counts as its worst base."""
    reads = np.full(fields.people, np.nan)
    for name in ("DP", "AD", "LAD"):
        if name in fields.names and not (reads > 0).all():
            reads = np.fmax(reads, np.fmax.reduce(fields.numbers(name), axis=1))
    if "MIN_DP" in fields.names:
        reads = np.fmin(reads, fields.numbers("MIN_DP")[:, 0])
    if "GQ" in fields.names and np.isnan(reads).any():
        reads = np.where(np.isnan(reads), fields.numbers("GQ")[:, 0], reads)
    return reads == 0


def _from_phred(values: np.ndarray) -> np.ndarray:
    """Turn Phred-scaled rows into probabilities. They are told by their sum, which is always over 1."""
    scaled = (np.nansum(values, axis=1) > 1 + ROUNDING) & (np.fmax.reduce(values, axis=1) > 1 + ROUNDING)
    if not scaled.any():
        return values
    chances = 10 ** (np.maximum(values[scaled].astype(np.float64), -10) / -10)
    total = np.nansum(chances, axis=1, keepdims=True)
    if (values < 0).any() or not ((total >= _PHRED_TOTALS[0]) & (total <= _PHRED_TOTALS[1])).all():
        raise RecordError("GP is neither probabilities nor Phred-scaled. Correct it, or pass --hard-calls")
    values = values.astype(np.float64)
    values[scaled] = chances / total
    return values


def _from_haplotypes(fields: Fields, alts: int) -> np.ndarray | None:
    """Give genotype probabilities from those that each of a person's haplotypes has each ALT allele."""
    name = min(HAPLOTYPE_FIELDS.intersection(fields.names))
    values = fields.numbers(name).astype(np.float64)
    if name == "AP1" and "AP2" in fields.names:
        values = np.column_stack([values[:, :alts], fields.numbers("AP2")[:, :alts]])
    values = values[:, : 1 + np.flatnonzero(~np.isnan(values).all(axis=0)).max(initial=-1)]
    if not values.size:
        return None
    if values.shape[1] not in (alts, 2 * alts) or (np.abs(values - 0.5) > 0.5 + ROUNDING).any():
        raise RecordError(f"{name} is not one probability for each haplotype and ALT allele. Pass --hard-calls")
    values = np.column_stack([values.clip(0, 1), np.full((fields.people, 2 * alts - values.shape[1]), np.nan)])
    first, second = (np.column_stack([np.maximum(1 - each.sum(axis=1), 0), each]) for each in np.hsplit(values, 2))
    probabilities, haploid = genotype_probabilities(first, second), np.isnan(second).all(axis=1)
    probabilities[haploid, : alts + 1] = first[haploid]
    return probabilities


def record_of(fields: Fields, chrom: str, alt: str, *, dosages: bool, filtered: np.ndarray | bool = False) -> Record:
    """Read a record with this ALT column. Without ``dosages``, only its hard calls are read.

    ``filtered`` says whose record failed its FILTER in a file of one person, where that is the call's own filter.
    """
    names, alleles, alts = fields.names, _alleles(fields), 0 if alt in ("", ".") else alt.count(",") + 1
    unusable = fields.failed() if "FT" in names else None
    # An imputed genotype needs no reads.
    if READ_FIELDS.intersection(names) and not (DOSAGE_FIELDS - {"GP"}).intersection(names):
        unusable = _without_reads(fields) | filtered | (False if unusable is None else unusable)
    if not dosages or alt in REF_ONLY:
        return Record(fields.people, alts, alleles, unusable=unusable, only_calls=True)
    stated = fields.numbers("DS") if "DS" in names else None
    probabilities = _from_phred(fields.numbers("GP")) if "GP" in names else None
    settled = stated is not None and alleles is not None and not np.isnan(stated).any()
    if probabilities is None and not settled and HAPLOTYPE_FIELDS.intersection(names):
        probabilities = _from_haplotypes(fields, alts)
    may_be_haploid = bool(haploid_chromosome(chrom))
    if may_be_haploid and stated is not None and alleles is None and probabilities is None:
        raise RecordError(
            "it has DS without GT, so nothing says whether a haploid dosage runs to 1 or to 2. Export it with GT too"
        )
    return Record(fields.people, alts, alleles, stated, probabilities, unusable, may_be_haploid)
