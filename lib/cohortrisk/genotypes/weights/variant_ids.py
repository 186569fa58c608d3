"""This module parses ids that spell a position and often alleles, such as ``chr1:101:C:T`` or ``1_101_C_T_b38``."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortrisk.genotypes.variants import LARGEST_POSITION, site_keys
from cohortrisk.io.text_columns import any_holds, as_text

# A RefSeq accession is taken only as HGVS writes it, with "g.": SPDI has the same shape but counts from zero.
_SPELLED = (
    r"(?i)^(?:(?:chr)?(?P<chrom>\d\d?|X|Y|XY|MT?)[:_-](?:g\.)?|(?P<accession>NC_0000\d\d\.\d+):g\.)(?P<position>\d{1,10})"
    r"(?:\[(?P<inner_build>\w+)\])?"
    r"(?:[:_-]?(?P<first>[ACGT]+)[:_/>,-](?P<second>[ACGT]+)|[:_-](?:SNP|INDEL|[ID]|[ACGT]+|rs\d+))?"
    r"(?:[:_](?P<build>b3[678]|hg\d\d|GRCh3[78])|[:_]rs\d+)?$"
)
_BUILDS = {"b36": "NCBI36"}


class SpelledIds:
    """This holds what ids say: ``sites``, the ``first`` and ``second`` alleles in either order, and any ``builds``."""

    def __init__(self, ids: pd.Series) -> None:
        fields = pc.extract_regex(pa.array(ids), _SPELLED)

        def field(name: str) -> pd.Series:
            return as_text(pc.struct_field(fields, name).fill_null("").to_pandas())

        position = pa.array(field("position").replace("", "-1")).cast(pa.int64()).to_numpy()
        self.sites = site_keys(field("chrom") + field("accession"), np.where(position > LARGEST_POSITION, -1, position))
        self.first, self.second = field("first"), field("second")
        named = {name.lower() for name in (*field("build").unique(), *field("inner_build").unique()) if name}
        self.builds = {_BUILDS.get(name, name) for name in named}


def may_spell_positions(ids: pd.Series) -> bool:
    return any_holds(ids, ":_-")
