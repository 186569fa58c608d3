"""This module checks the variants and variables that a user names as an estimator's inputs."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.core.model_folder import VARIANTS
from cohortrisk.genotypes.matching.query import Query
from cohortrisk.genotypes.variants import NO_SITE, chromosome_code
from cohortrisk.genotypes.weights import layouts
from cohortrisk.io.table import column_key
from cohortrisk.learning.folder_model import read_panel

# A scoring file's other columns say what its weights mean, and an estimator has no use for those.
_COLUMNS = {
    *(*layouts.ID, *layouts.CHROM, *layouts.POSITION, *layouts.POSITION_IN_BUILD, *layouts.EFFECT, *layouts.OTHER),
    *(*layouts.FREQUENCY, "ref", "alt", "hm_rsid", "hm_chr", "hm_pos", "hm_inferotherallele"),
}
_POSITION_IN_A_NAME = re.compile(r"(?i)(?:chr)?(\d\d?|X|Y|MT?)[:_-](\d+)(?![^:_-])")
_RSID = re.compile(r"rs\d+")
_ALLELE_IN_A_NAME = re.compile(r"(.+)_([ACGT]+)(?:\(/\w+\))?")


def variants_file(name: str, variants: pd.DataFrame, build: str | None) -> tuple[bytes, Query]:
    """Write the variants as a scoring file with equal weights, and give it with what scoring will read from it."""
    if not isinstance(variants, pd.DataFrame) or variants.empty:
        raise InputError(f"{name}: variants must be a data frame with a row for each variant. Give one, or None.")
    table = variants[[column for column in variants if column_key(str(column)) in _COLUMNS]].convert_dtypes()
    if not any(column_key(column) in layouts.EFFECT for column in table):
        raise InputError(f"{name}: variants has no column 'effect_allele'. Add the allele that each input counts.")
    header = f"#genome_build={build}\n" if build else ""
    content = (header + table.assign(effect_weight=1).to_csv(sep="\t", index=False)).encode()
    with tempfile.TemporaryDirectory(prefix="cohortrisk-") as folder:
        (path := Path(folder, VARIANTS)).write_bytes(content)
        try:
            query = read_panel(path).query
        except InputError as error:
            message = re.sub(r", line (\d+)", lambda line: f", row {int(line[1]) - 1 - bool(build)}", str(error))
            raise InputError(message.replace(str(path), f"{name}: variants")) from None
    unplaced = np.all([placement.sites == NO_SITE for placement in query.placements], axis=0)
    if (unknown := (query.ids == "").to_numpy() & unplaced).any():
        raise InputError(
            f"{name}: variants, row {unknown.argmax() + 1}: names no variant. "
            "Give it an effect allele, and a chromosome and position or an rsID."
        )
    if len(query) != len(variants):
        raise InputError(f"{name}: {len(query):,} of the {len(variants):,} rows are variants. Remove the others.")
    return content, query


def _places(query: Query | None, names: Sequence[object]) -> dict[object, set[int]]:
    """For each name, id and site of an input, give the places of the inputs that have it."""
    places: dict[object, set[int]] = defaultdict(set)
    for texts in (names, query.ids if query else ()):
        for place, text in enumerate(texts):
            if isinstance(text, str) and text:
                places[column_key(text)].add(place)
    for placement in query.placements if query else ():
        for place, site in enumerate(placement.sites.tolist()):
            places[site].add(place)
    return places


def _check_variant(name: str, feature: str, id_: str, effect_allele: str) -> None:
    """Raise if a feature's name states another rsID, or another counted allele, than the variant in its place has."""
    # plink's exports name each column after the variant and the allele that it counts.
    counted = _ALLELE_IN_A_NAME.fullmatch(feature)
    stem = counted[1] if counted else feature
    if _RSID.fullmatch(stem) and _RSID.fullmatch(id_) and stem != id_:
        raise InputError(f"{name}: was fitted to {feature!r} where {id_} is given. Give the variants it was fitted to.")
    if counted and feature != id_ and (stem == id_ or _RSID.fullmatch(stem)) and counted[2] != effect_allele.upper():
        raise InputError(
            f"{name}: was fitted to {feature!r}, which counts {counted[2]}, but the effect allele of that variant "
            f"is given as {effect_allele}. Give the allele that was counted."
        )


def check_feature_names(name: str, features: Sequence[str], query: Query | None, names: Sequence[object]) -> None:
    """Raise if the name of one of the estimator's features shows that it is another input than the one in its place.

    ``names`` are the index of the frame of variants, and then the variables. A name that says nothing is accepted.
    """
    places = _places(query, names)
    for place, feature in enumerate(features):
        keys: list[object] = [column_key(feature)]
        if counted := _ALLELE_IN_A_NAME.fullmatch(feature):
            keys.append(column_key(counted[1]))
        if position := _POSITION_IN_A_NAME.match(feature):
            keys.append(chromosome_code(position[1]) << 32 | int(position[2]))
        found = next((places[key] for key in keys if key in places), {place})
        if place not in found:
            raise InputError(
                f"{name}: was fitted with {feature!r} as input {place + 1}, but that is given as input "
                f"{min(found) + 1}. Its inputs must be the variants in their order, and then the variables in theirs."
            )
        if query and place < len(query):
            _check_variant(name, feature, query.ids[place], query.effect[place])
