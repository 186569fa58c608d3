"""This module reads many files of one person each into one table of variants and one column of genotypes.

A table for each file would cost many times what reading the file does, so the lines of all VCFs are parsed together.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortrisk.genotypes.calls.alleles_to_copies import RecordError
from cohortrisk.genotypes.calls.answers import stacked
from cohortrisk.genotypes.calls.blocks import DosageBlock, Encoding
from cohortrisk.genotypes.formats.call_fields import names_a_failure, record_of
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile
from cohortrisk.genotypes.formats.vcf import VcfFile, require_declared
from cohortrisk.genotypes.formats.vcf_cells import TextFields
from cohortrisk.genotypes.formats.vcf_sites import SITE_COLUMNS, SecondHeaderError, read_columns, site_table
from cohortrisk.genotypes.variants import REF_ONLY, Sites, haploid_chromosome, records_of, with_ref_rows_where_haploid

Listed = tuple[pd.DataFrame, DosageBlock]


def _for_options(table: pd.DataFrame, file: GenotypeFile) -> pd.DataFrame:
    return with_ref_rows_where_haploid(table) if file.haploid_copies() == 1 else table


def _read_alone(file: GenotypeFile, number: int, encoding: Encoding, sites: Sites, *, by_index: bool) -> Listed:
    table = _for_options(file.variants_at(sites) if by_index else file.variants(sites), file).assign(file=number)
    block = file.read(records_of(table), 1, encoding) if len(table) else DosageBlock.empty(0, 1, encoding)
    return table, block.as_dosages(encoding.denominator)


def _codes(column: pa.ChunkedArray) -> tuple[np.ndarray, list]:
    coded = column.chunk(0).dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), coded.dictionary.to_pylist()


def _read_together(file: VcfFile, texts: dict[int, bytes], encoding: Encoding) -> Listed:
    """Parse ``texts``, the wanted lines of each numbered file. ``file`` is any one of those files."""
    columns = read_columns(b"".join(texts.values()), [*SITE_COLUMNS, "format", "call"])
    numbers = np.repeat(np.array(list(texts), np.int32), [text.count(b"\n") for text in texts.values()])
    table = _for_options(site_table(columns, np.arange(len(numbers)), file.quality_field), file)
    lines, alt_index = table["record"].to_numpy(), table["alt_index"].to_numpy()
    (layout, layouts), (alt, alts), (chrom, chroms), (filter_, filters) = (
        _codes(columns[name]) for name in ("format", "alt", "chrom", "filter")
    )
    filtered = np.array([names_a_failure(name.decode(errors="replace")) for name in filters])[filter_]
    alt_kind = np.array([-len(name) if name in REF_ONLY else name.count(",") + 1 for name in alts])[alt]
    chrom_kind = np.array(list(map(haploid_chromosome, chroms)))[chrom]
    # Lines that differ only in their calls are read as the people of one record.
    kinds = pd.factorize((layout << 32) + (alt_kind << 8) + chrom_kind)[0][lines] << 16 | (alt_index + 1)
    order, block = np.argsort(kinds, kind="stable"), DosageBlock.empty(len(table), 1, encoding)
    empty, tab = (pa.scalar(text, pa.large_binary()) for text in (b"", b"\t"))
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(kinds[order])) + 1, len(order)]):
        rows = order[start:stop]
        some, first = lines[rows], lines[rows[0]]
        cells = pc.binary_join_element_wise(empty, columns["call"].chunk(0).take(some), tab)
        text = np.frombuffer(cells.buffers()[2], np.uint8, cells.total_values_length)
        fields = TextFields(layouts[layout[first]], text, len(rows))
        require_declared(fields.names, encoding, file.options)
        name, dosages = chroms[chrom[first]], not encoding.hard_calls
        record = record_of(fields, name, alts[alt[first]], dosages=dosages, filtered=filtered[some])
        file.fill(block, (rows, 0), record, name, int(alt_index[rows[0]]))
    if file.haploid_copies() == 1:
        block = file.finished(block, records_of(table)).as_dosages(encoding.denominator)
    return table.assign(file=numbers[lines]), block


def read_one_person_files(
    files: Sequence[GenotypeFile], encoding: Encoding, sites: Sites, by_index: Sequence[bool]
) -> Listed:
    """Give all files' variants, with a column ``file`` that numbers them, and dosages of shape (variants, 1)."""
    alike: dict[str | None, dict[int, bytes]] = defaultdict(dict)
    apart, listed = [], []
    for number, file in enumerate(files):
        if not isinstance(file, VcfFile):
            apart.append(number)
            continue
        with file.translating_errors():
            text = b"".join([text for _, text, _ in file.wanted_lines(sites, by_index=by_index[number])])
        if text:
            alike[file.quality_field][number] = text
        else:
            apart.append(number)
        file.close()
    for texts in alike.values():
        # A file that is read by itself names what is wrong with it.
        apart += texts
        with suppress(pa.ArrowInvalid, RecordError, SecondHeaderError):
            first = files[next(iter(texts))]
            assert isinstance(first, VcfFile)
            listed.append(_read_together(first, texts, encoding))
            del apart[-len(texts) :]
    for number in apart:
        listed.append(_read_alone(files[number], number, encoding, sites, by_index=by_index[number]))
        files[number].close()
    block = stacked([block for _, block in listed]).as_dosages(encoding.denominator)
    return pd.concat([table for table, _ in listed], ignore_index=True), block
