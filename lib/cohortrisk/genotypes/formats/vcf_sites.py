"""This module makes the table of variants from the first eight columns of VCF lines."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cohortrisk.genotypes.variants import REF_ONLY, info_values, qualities, variant_table

SITE_COLUMNS = ["chrom", "position", "id", "ref", "alt", "qual", "filter", "info"]
_BYTES_AT_ONCE = 16 << 20


class SecondHeaderError(ValueError):
    """A header line stands among the records."""


def read_columns(text: bytes, names: list[str]) -> pa.Table:
    """Split whole lines into the named columns, or raise ``pyarrow.ArrowInvalid`` or ``SecondHeaderError``."""
    if b"#" in text and (text.startswith(b"#") or b"\n#" in text):
        raise SecondHeaderError
    texts = dict.fromkeys(("chrom", "id", "ref", "alt"), pa.large_string())
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        pyarrow.csv.ConvertOptions(
            # Free text is left as bytes, since annotations are not always UTF-8.
            column_types=dict.fromkeys(names, pa.large_binary()) | texts | {"position": pa.int32()},
            null_values=[],
        ),
    ).combine_chunks()


def site_table(columns: pa.Table, keys: np.ndarray, quality_field: str | None) -> pd.DataFrame:
    """Make the table of variants from ``read_columns``, with a key for each line."""
    if len(keys) != len(columns):
        raise pa.ArrowInvalid("a line holds a carriage return")
    info, sites = columns["info"].chunk(0), columns.select(range(5)).to_pandas(use_threads=False)
    position, span = sites["position"].to_numpy(np.int64), np.zeros(len(sites), np.int64)
    if (blocks := sites["alt"].isin(REF_ONLY).to_numpy()).any():
        ends = _ends(info.filter(blocks))
        span[blocks] = np.where(ends > 0, np.clip(ends - position[blocks] + 1, 1, 2**31 - 1), 0)
    quality = qualities(info_values(info, quality_field)) if quality_field else np.nan
    named = {name: sites[name] for name in ("chrom", "ref", "alt")}
    return variant_table(**named, position=position, ids=sites["id"], record=keys, span=span, quality=quality)


def _ends(info: pa.Array) -> np.ndarray:
    """Give each END, or 0. A reference block's INFO mostly holds nothing else, and then needs no search."""
    values = pc.binary_replace_slice(info, 0, len("END="), b"")
    try:
        if pc.all(pc.starts_with(info, "END=")).as_py():
            return values.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        pass
    values = info_values(info, "END")
    return pc.if_else(pc.utf8_is_digit(values), values, None).cast(pa.int64()).fill_null(0).to_numpy()


def site_tables(columns: Iterator[tuple[bytes, np.ndarray]], first: int, quality: str | None) -> Iterator[pd.DataFrame]:
    """Make tables from ``VcfLines.site_columns``, of the lines from the offset ``first``, which is each one's key."""
    text, offsets = bytearray(), [np.zeros(0, np.int64)]

    def whole_lines() -> Iterator[pd.DataFrame]:
        header, end, keys = 0, text.rfind(b"\n") + 1, np.concatenate(offsets)
        while header < end and keys[0] < first:
            header, keys = text.index(b"\n", header) + 1, keys[1:]
        count = text.count(b"\n", header, end)
        if count:
            yield site_table(read_columns(bytes(text[header:end]), SITE_COLUMNS), keys[:count], quality)
        del text[:end]
        offsets[:] = [keys[count:]]

    for some, starts in columns:
        text += some
        offsets.append(starts)
        if len(text) > _BYTES_AT_ONCE:
            yield from whole_lines()
    if text[-1:] not in (b"", b"\n"):
        text += b"\n"
    yield from whole_lines()
