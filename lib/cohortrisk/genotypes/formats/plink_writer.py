"""This module writes simulated genotypes as PLINK 1 files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from cohortrisk.core import files
from cohortrisk.genotypes.formats.bed import MAGIC, row_bytes
from cohortrisk.genotypes.formats.genotype_file import SIMULATED_MARK

_BED_CODES = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)
_NO_PHENOTYPE = -9


def write_plink_files(
    folder: Path, calls: np.ndarray, variants: pd.DataFrame, ids: pd.Series, is_case: np.ndarray | None = None
) -> None:
    """Write ``genotypes.bed``, ``.bim`` and ``.fam`` from ALT copies of shape (variants, people), 3 where missing."""
    with files.atomic(folder / "genotypes.bed") as handle:
        handle.write(MAGIC)
        for row in calls:
            codes = np.zeros(4 * row_bytes(len(row)), np.uint8)
            codes[: len(row)] = _BED_CODES[row]
            handle.write((codes[::4] | codes[1::4] << 2 | codes[2::4] << 4 | codes[3::4] << 6).tobytes())
    bim = variants.assign(genetic_distance=0)[["chrom", "id", "genetic_distance", "position", "alt", "ref"]]
    phenotype = _NO_PHENOTYPE if is_case is None else is_case + 1
    fam = pd.DataFrame({"family": SIMULATED_MARK, "id": ids, "father": 0, "mother": 0, "sex": 0, "case": phenotype})
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for name, table in (("genotypes.bim", bim), ("genotypes.fam", fam)):
        with files.atomic(folder / name) as handle:
            pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), handle, options)
