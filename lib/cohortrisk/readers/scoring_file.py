"""PGS Catalog scoring files (formats 1 and 2, original or harmonised) and plain tables of weights."""

import re
from collections import deque
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.errors import InputError, listed
from cohortrisk.readers import delimited
from cohortrisk.readers.builds import build_named
from cohortrisk.readers.table import NO_VALUE, Table, column_key, read_table
from cohortrisk.readers.text_columns import any_holds, byte_lengths, contains
from cohortrisk.readers.variants import LARGEST_POSITION, NO_SITE, site_keys

FACTOR_SEPARATOR = "_x_"
MOST_FACTORS = 8
MOST_INTERACTIONS = 1_000

_EFFECT = ("effect_allele", "a1", "ea", "coded_allele", "risk_allele", "tested_allele")
_OTHER = ("other_allele", "reference_allele", "a2", "oa", "nea", "noncoded_allele", "non_effect_allele")
_WEIGHT = ("effect_weight", "weight", "beta", "coef", "log_or", "effect_size")
_ID = ("rsid", "snp", "variant_id", "rs_id", "marker", "id")
_CHROM = ("chr_name", "chr", "chrom", "chromosome")
_POSITION = ("chr_position", "pos", "position", "bp", "base_pair_location")
_POSITION_IN_BUILD = {
    f"{name}_{build}": build for name in _POSITION[1:4] for build in ("hg19", "hg38", "grch37", "grch38")
}
_FREQUENCY = ("allelefrequency_effect", "effect_allele_frequency", "eaf", "coded_freq")
_DOSAGE_WEIGHTS = ("dosage_0_weight", "dosage_1_weight", "dosage_2_weight")
_OTHER_COLUMNS = ("variant_type", "inclusion_criteria", "score", "hm_rsid", "hm_chr", "hm_pos", "hm_inferotherallele")
_READ = {*_EFFECT, *_OTHER, *_WEIGHT, *_ID, *_CHROM, *_POSITION, *_FREQUENCY, *_DOSAGE_WEIGHTS, *_OTHER_COLUMNS}
_ANCESTRY_PREFIX = "allelefrequency_effect_"
_PLAIN_VARIANT_TYPES = ["", "snp", "snv", "indel", "insertion", "deletion", "mnp", "variant"]
_BLANKS = ["NaN", *(spell(blank) for blank in (*NO_VALUE, "nr") for spell in (str.lower, str.upper, str.title))]
_METADATA_NAMES = {"original_genome_build": "genome_build", "number_of_variants": "variants_number"}


class ScoringFile:
    """The rows of a scoring file. An interaction row has one *factor* for each variant; any other row is one factor.

    Columns are parsed when first asked for, and a row that cannot be scored as written raises ``InputError``.
    """

    def __init__(self, path: Path) -> None:
        self.table: Table = read_table(
            path,
            expect=_EFFECT,
            keep=lambda key: key in _READ or key in _POSITION_IN_BUILD or key.startswith(("is_", _ANCESTRY_PREFIX)),
        )
        pairs = (re.match(r'"?#\s*([^=#]+?)\s*=\s*(.*?)[",;\s]*$', line) for line in self.table.preamble)
        self.metadata = {_METADATA_NAMES.get(key := column_key(pair[1]), key): pair[2] for pair in pairs if pair}
        self.table.require_rows()
        self.rows = len(self.table.frame)
        declared = self.metadata.get("variants_number", "")
        self.notes = []
        if declared.isdecimal() and int(declared) != self.rows:
            if int(declared) > self.rows and self.table.delimiter and deque(delimited.lines(path), 1)[0][-1] != "\n":
                raise self.table.error(
                    self.rows - 1, f"the file ends here, short of its {declared} rows. Copy it again."
                )
            self.notes.append(f"{path.name} declares {int(declared):,} variants and has {self.rows:,}.")

    def _text(self, *names: str) -> pd.Series:
        text = self.table.text(self.table.find(*names))
        short = byte_lengths(text).min() <= max(map(len, _BLANKS))
        # Every spelling of a blank has one of these characters.
        return text.mask(text.isin(_BLANKS), "") if short and any_holds(text, "nN.") else text

    def _flag(self, name: str) -> np.ndarray:
        if self.table.find(name) is None:
            return np.zeros(self.rows, bool)
        text = self._text(name).str.lower()
        true = text.isin(["true", "t", "1", "yes"]).to_numpy()
        unknown = ~true & ~text.isin(["", "false", "f", "0", "no"]).to_numpy()
        self.table.refuse(unknown, lambda row: f"{name} is {text[row]!r}. Write TRUE or FALSE, or leave it empty.")
        return true

    @cached_property
    def interactions(self) -> np.ndarray:
        return self._flag("is_interaction")

    @cached_property
    def weights(self) -> np.ndarray:
        """The ``effect_weight`` of each row, or NaN."""
        candidates = [name for name in _WEIGHT if self.table.find(name)]
        if len(candidates) > 1 and candidates[0] != _WEIGHT[0]:
            raise InputError(
                f"{self.table.path}: {listed(candidates)} could each be the weight. Name one effect_weight."
            )
        if not candidates and not self.table.find(*_DOSAGE_WEIGHTS):
            self.table.require(*_WEIGHT, remedy="Name the weights effect_weight; odds ratios need their logarithm")
        return self.table.numbers(self.table.find(*_WEIGHT))

    def refuse_unsupported(self) -> None:
        """Raise for the first row whose meaning genotypes do not settle."""
        effect, kind, criteria = self._text(*_EFFECT), self._text("variant_type"), self._text("inclusion_criteria")
        remedy = "Remove such rows or, for a type 1 diabetes score, use --model t1d-grs2 or t1d-grs1."
        typed = self.table.find("variant_type") is not None and ~kind.str.lower().isin(_PLAIN_VARIANT_TYPES)
        self.table.refuse(byte_lengths(effect) == 0, lambda _: "has no effect allele. Fill it in or remove the row.")
        self.table.refuse(
            self._flag("is_haplotype") | self._flag("is_diplotype") | typed,
            lambda row: (
                f"{effect[row]!r} is a haplotype, diplotype or typed allele, which the file does not say how "
                f"to call from genotypes. {remedy}"
            ),
        )
        self.table.refuse(criteria != "", lambda row: f"counts only on a condition ({criteria[row]!r}). {remedy}")
        self.table.refuse(
            contains(effect, FACTOR_SEPARATOR) != self.interactions,
            lambda row: f"is_interaction does not agree with the effect allele {effect[row]!r}. Correct one of them.",
        )
        if self.interactions.sum() > MOST_INTERACTIONS:
            raise InputError(f"{self.table.path}: has over {MOST_INTERACTIONS:,} interaction rows, which is the limit.")
        if self.table.find("score"):
            names = self._text("score")
            self.table.refuse(
                (names != names[0]) & ~names.str.fullmatch(r"[-+\d.,eE]*"),
                lambda row: f"starts another score, {names[row]!r}. Put each score in its own file.",
            )
        nameless = (self.ids == "").to_numpy() & np.all([sites == NO_SITE for _, sites in self.placements], axis=0)
        # Harmonising leaves a row that it could not place blank; that row is logged as absent.
        if nameless.all() or (nameless.any() and not self.table.find("hm_pos")):
            problem = "has neither an rsID nor a chromosome and position. Add one, or remove the row."
            raise self.table.error(self.factor_rows[nameless.argmax()], problem)

    def values(self) -> np.ndarray:
        """What each row adds at 0, 1 and 2 copies of its effect allele."""
        dominant, recessive, weights = self._flag("is_dominant"), self._flag("is_recessive"), self.weights
        # Each number of copies lies in one run, since arithmetic along rows of three is slow.
        values = np.array([[0.0], [1.0], [2.0]]) * weights
        values[2, dominant | recessive], values[1, recessive] = weights[dominant | recessive], 0
        stated = np.zeros(self.rows, np.int8)
        for copies, name in enumerate(_DOSAGE_WEIGHTS):
            if column := self.table.find(name):
                given = self.table.numbers(column)
                np.copyto(values[copies], given, where=~np.isnan(given))
                stated += ~np.isnan(given)
        self.table.refuse(
            (stated == 1) | (stated == 2), lambda _: "has only some of its three dosage weights. Give all or none."
        )
        self.table.refuse((stated == 0) & np.isnan(weights), lambda _: "has no weight. Fill it in or remove the row.")
        self.table.refuse(
            np.sum([stated > 0, dominant, recessive, self.interactions], axis=0, dtype=np.int8) > 1,
            lambda _: "is more than one of dominant, recessive, per-dosage and an interaction. Keep one.",
        )
        return values.T

    def frequencies(self, ancestry: str | None) -> np.ndarray:
        """The effect allele's frequency for each row, or NaN."""
        groups = [name[len(_ANCESTRY_PREFIX) :] for name in self.table.header if _ANCESTRY_PREFIX in column_key(name)]
        column = self.table.find(*_FREQUENCY)
        if groups and ancestry:
            column = self.table.require(_ANCESTRY_PREFIX + ancestry, remedy=f"Give --ancestry one of {listed(groups)}")
        elif groups and column is None:
            self.notes.append(f"{self.table.path.name} has frequencies for {listed(groups)}; --ancestry picks one.")
        frequency = self.table.numbers(column)
        outside = (frequency < 0) | (frequency > 1)
        self.table.refuse(outside, lambda row: f"{column} is {frequency[row]:g}. Give a frequency from 0 to 1.")
        return np.where(self.interactions, np.nan, frequency) if self.interactions.any() else frequency

    @cached_property
    def factor_rows(self) -> np.ndarray:
        """The row of each factor."""
        counts = np.ones(self.rows, np.int64)
        if self.interactions.any():
            counts += self._text(*_EFFECT).str.count(FACTOR_SEPARATOR).to_numpy()
            self.table.refuse(
                counts > MOST_FACTORS, lambda _: f"joins over {MOST_FACTORS} variants, which is the limit."
            )
        return np.repeat(np.arange(self.rows, dtype=np.int32), counts)

    def _by_factor(self, text: pd.Series) -> pd.Series:
        if len(self.factor_rows) == self.rows:
            return text
        counts = np.bincount(self.factor_rows)
        cells = [cell.split(FACTOR_SEPARATOR) if cell else [""] * n for cell, n in zip(text, counts, strict=True)]
        self.table.refuse(
            [len(parts) != n for parts, n in zip(cells, counts, strict=True)],
            lambda row: f"{text[row]!r} should have {counts[row]} part(s), joined by {FACTOR_SEPARATOR}.",
        )
        return pd.Series([part for parts in cells for part in parts], dtype="str")

    def _first_stated(self, *choices: tuple[str, ...]) -> pd.Series:
        text, *others = [self._text(*names) for names in choices if self.table.find(*names)] or [self._text()]
        for other in others:
            text = text.mask(text == "", other)
        return self._by_factor(text)

    @cached_property
    def ids(self) -> pd.Series:
        return self._first_stated(("hm_rsid",), _ID)

    def effect_alleles(self) -> pd.Series:
        return self._first_stated(_EFFECT)

    def other_alleles(self) -> pd.Series:
        return self._first_stated(_OTHER, ("hm_inferotherallele",))

    @cached_property
    def placements(self) -> list[tuple[str | None, np.ndarray]]:
        """The factors' sites in the harmonised build and in the author's, as far as the file gives them."""
        found = []
        for name, build in _POSITION_IN_BUILD.items():
            if self.table.find(*_CHROM) and (column := self.table.find(name)):
                found.append((build_named(build), site_keys(self._first_stated(_CHROM), self._positions(column))))
        for build, chrom, names in (("hmpos_build", ("hm_chr",), ("hm_pos",)), ("genome_build", _CHROM, _POSITION)):
            if self.table.find(*chrom) and (column := self.table.find(*names)):
                sites = site_keys(self._first_stated(chrom), self._positions(column))
                found.append((build_named(self.metadata.get(build, "")), sites))
        return found

    def _positions(self, column: str) -> np.ndarray:
        table = self.table
        if len(self.factor_rows) != self.rows:
            frame = self._first_stated((column,)).to_frame(column).set_axis(table.frame.index[self.factor_rows])
            table = Table(table.path, frame, delimiter=table.delimiter)
        position = table.numbers(column, whole=True)
        outside = (position < 0) | (position > LARGEST_POSITION)
        table.refuse(outside, lambda row: f"{column} is {position[row]:.0f}, which is not on a chromosome.")
        return np.nan_to_num(position, nan=-1).astype(np.int64)
