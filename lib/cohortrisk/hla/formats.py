"""This module reads files of HLA types, and tells the layout of each from its header."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.hla.names import GENE_PATTERN, GENES, OTHER_GENES, split_gl_string
from cohortrisk.hla.spec import HlaFileOptions
from cohortrisk.hla.typings import CallCollector, HlaTypes
from cohortrisk.io import delimited
from cohortrisk.io.labels import says_simulated
from cohortrisk.io.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.io.table import Table, column_key, is_text, read_table
from cohortrisk.io.text_columns import as_text

_ID_COLUMNS = (*SAMPLE_ID_COLUMNS, "subject", "individual", "sample_name", "sampleid", "f_eid")
_GL_COLUMNS = ("gl_string", "glstring", "gl")
_UKB_COLUMNS = ("p22182", "22182-0.0", "f.22182.0.0")
_GENE = rf"(?:hla_?)?({GENE_PATTERN.lower()})"
_ALLELE_COLUMN = re.compile(rf"{_GENE}(?:_?(?:allele_?|a)?[12]|_[ab]|(?<=\d)[ab]|\*\1_?[12]|\*[12]?)?")
_DOSAGE_COLUMN = re.compile(rf"{_GENE}[_*](\d{{3,5}}|\d+:\d+)")
_HEADER_WORDS = (
    *(*_ID_COLUMNS, *_GL_COLUMNS, "locus", "drb1_101", "drb1*drb11"),
    *(f"{prefix}drb1{end}" for prefix in ("", "hla_") for end in ("", "_1", "1")),
)
_WHOLE_NAME = re.compile(r"(HLA-)?[A-Z]+\d?\*\d")
# UK Biobank advises dropping imputed alleles of lower probability than this.
_LEAST_POSTERIOR = 0.7
# Its reference panel was typed on exon 2, so these names cover the other members of their P groups.
_UKB_GROUPS = {"DQA1_101", "DQA1_301", "DQA1_501", "DRB1_1401"}
# What programs and schedulers leave beside the types, and HLA*LA's other files.
_LOG = re.compile(
    r"(?i)(.*[._-])?(logs?|out|err|stdout|stderr|[oe]\d+|sh|bam|bai|cram|crai|fastq|fq|done)([._-]\w*txt|\.gz)?|readme.*"
    r"|.*(summaryStatistics|histogram_matchesPerRead|reads_per_level|R1_(?!bestguess)\w+)\.txt"
)
_DOSAGE_ROWS_AT_ONCE = 1 << 15


def _named_after(path: Path) -> str:
    """Take the sample id from HLA*LA's SAMPLE/hla/R1_bestguess_G.txt, or from arcasHLA's SAMPLE.genotype.json."""
    if "bestguess" in path.name and path.parent.name == "hla":
        return path.parent.parent.name
    return re.sub(r"([._]R1_bestguess(_G)?|\.(partial_)?genotype)?\.(txt|tsv|csv|json)(\.gz)?$", "", path.name)


def _read_arcas(path: Path) -> CallCollector:
    called = files.read_json(path)
    if not isinstance(called, dict) or not all(isinstance(pair, list) and pair for pair in called.values()):
        raise InputError(f"{path}: is not an arcasHLA genotype file. Give its SAMPLE.genotype.json.")
    calls = CallCollector(as_text([_named_after(path)]), lambda _, problem: InputError(f"{path}: {problem}"))
    for gene in set(called) & set(GENES):
        # It names a homozygote's allele once.
        pair = called[gene] * 2 if len(called[gene]) == 1 else called[gene]
        calls.add(as_text(list(map(str, pair))), gene, np.zeros(len(pair), np.int64))
    return calls


def _read_headless(path: Path, first_line: str) -> CallCollector:
    """Read rows that have an id, or PLINK's two or six columns, and then alleles that name their genes."""
    delimiter = next((each for each in "\t,;" if each in first_line.split("*")[0]), delimited.WHITESPACE)
    first = delimited.split(first_line, delimiter)
    frame = pd.concat(delimited.batches(path, delimiter=delimiter, skip=0, width=len(first), columns=range(len(first))))
    table = Table(path, frame[frame[0] != ""], delimiter=delimiter)
    leading = next(n for n in frame if frame[n].str.contains("*", regex=False).any())
    if leading not in (1, 2, 6):
        raise InputError(
            f"{path}: has no header, and {leading} columns before its alleles. Add one that names sample_id."
        )
    calls = CallCollector(table.text(frame.columns[min(leading - 1, 1)]), table.error)
    for column in frame.columns[leading:]:
        calls.add(table.text(column), None)
    return calls


def _ids(table: Table, options: HlaFileOptions) -> pd.Series:
    if options.number_rows:
        return as_text(np.arange(1, len(table.frame) + 1).astype(str))
    remedy = "Name the column of ids sample_id, or pass --id-column or --number-rows"
    return table.sample_ids(table.require(*([options.id_column] if options.id_column else _ID_COLUMNS), remedy=remedy))


def _add_long(table: Table, calls: CallCollector, alleles: list[str]) -> None:
    genes = table.text(table.find("locus", "gene")).str.upper().str.replace(r"^HLA[-_]?", "", regex=True)
    unknown = ~genes.isin(["", *GENES]) & ~genes.str.fullmatch(OTHER_GENES)
    table.refuse(unknown, lambda row: f"{genes[row]!r} is no HLA gene. Spell it as in DRB1, or remove the row.")
    for gene in set(genes.unique()) & {"", *GENES}:
        rows = np.flatnonzero(genes == gene)
        for column in alleles:
            calls.add(table.text(column)[rows], gene or None, rows)


def _add_gl_strings(table: Table, calls: CallCollector, column: str) -> None:
    which, different = pd.factorize(table.text(column))
    split = pa.array([split_gl_string(text) for text in different], pa.list_(pa.large_string())).take(which)
    calls.add(split.flatten().to_pandas(), None, pc.list_parent_indices(split).to_numpy())


def _unpacked(table: Table, column: str, options: HlaFileOptions, rows: slice) -> Table:
    """Give a column to each dosage of UK Biobank's field 22182, which holds them all in one cell without names."""
    if not options.ukb_header:
        raise InputError(f"{table.path}: {column} does not name its alleles. Pass --ukb-header ukb_hla_v2.txt.")
    names = re.split(r"[\s,]+", "".join(delimited.lines(files.locate(options.ukb_header))).strip())
    some = Table(table.path, table.frame[rows], delimiter=table.delimiter)
    text = some.text(column)
    split = pc.split_pattern(pa.array(text.mask(text.isin(["", "NA"]), "," * (len(names) - 1))), ",")
    counts = np.asarray(pc.list_value_length(split))
    some.refuse(counts != len(names), lambda row: f"has {counts[row]} dosages, but --ukb-header names {len(names)}.")
    columns = pa.table({name: pc.list_element(split, n) for n, name in enumerate(names)}).to_pandas()
    return Table(table.path, columns.set_axis(some.frame.index), delimiter=table.delimiter)


def _add_dosages(table: Table, calls: CallCollector, first_row: int) -> None:
    for column in table.frame:
        if found := _DOSAGE_COLUMN.fullmatch(column_key(column)):
            dosages, gene = table.numbers(column), found[1].upper()
            table.refuse(np.abs(dosages - 1) > 1.01, lambda row: f"{column} is no dosage from 0 to 2.")  # noqa: B023
            rows = np.concatenate([np.flatnonzero(dosages >= copies * _LEAST_POSTERIOR) for copies in (1, 2)])
            # These are current names without their colon, so DPB1_10101 is 101:01 and has lost no zero.
            name = re.sub(r"^(\d{3})(\d\d)$", r"\1:\2", found[2]) if gene == "DPB1" else found[2]
            if f"{gene}_{found[2]}" in _UKB_GROUPS:
                name += "P"
            calls.add(pd.Series(pd.Categorical([name])).repeat(len(rows)), gene, first_row + rows)


def _read_table(path: Path, options: HlaFileOptions) -> tuple[CallCollector, bool]:
    table = read_table(path, expect=[*_HEADER_WORDS, *filter(None, [options.id_column])])
    table.require_rows()
    # Both columns of a gene may have the same name.
    again = table.frame.columns.duplicated()
    table.frame.columns = pd.Index(
        [f"{name}_2" if twice else name for name, twice in zip(table.frame, again, strict=True)]
    )
    keys = {column: column_key(column) for column in table.frame}
    simulated = says_simulated(table.text(table.find("simulated")), path)
    one_person = table.find("chromosome") and table.find("q1") and not table.find(*_ID_COLUMNS)
    calls = CallCollector(
        as_text([_named_after(path)] * len(table.frame)) if one_person else _ids(table, options), table.error
    )
    if alleles := [column for column, key in keys.items() if re.fullmatch(r"alleles?_?[12]?", key)]:
        _add_long(table, calls, alleles)
        return calls, simulated
    table.refuse(
        calls.ids.duplicated(), lambda row: f"repeats the id {calls.ids[row]!r}. Keep one row for each person."
    )
    if column := table.find(*_GL_COLUMNS):
        _add_gl_strings(table, calls, column)
    elif column := table.find(*_UKB_COLUMNS):
        for start in range(0, len(table.frame), _DOSAGE_ROWS_AT_ONCE):
            _add_dosages(_unpacked(table, column, options, slice(start, start + _DOSAGE_ROWS_AT_ONCE)), calls, start)
    elif any(_DOSAGE_COLUMN.fullmatch(key) for key in keys.values()):
        _add_dosages(table, calls, 0)
    else:
        for column, key in keys.items():
            if found := _ALLELE_COLUMN.fullmatch(key):
                calls.add(table.text(column), found[1].upper())
    return calls, simulated


def read_hla_file(path: Path, options: HlaFileOptions) -> HlaTypes:
    files.require_file(path, "the file of HLA types")
    first_line = "".join(islice(delimited.lines(path), 1)) if is_text(path) else ""
    simulated = False
    if path.suffix == ".json":
        calls = _read_arcas(path)
    elif len(_WHOLE_NAME.findall(first_line)) > 1 and column_key(re.split(r"[\s,;]", first_line)[0]) not in _ID_COLUMNS:
        calls = _read_headless(path, first_line)
    else:
        calls, simulated = _read_table(path, options)
    types = calls.types()
    if not any(locus.codes.any() for locus in types.loci.values()):
        raise InputError(
            f"{path}: holds no HLA types. Name their columns DRB1_1, DRB1_2 and so on, or allele, or gl_string."
        )
    types.simulated = simulated
    return types


def read_haplotypes(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Read a haplotype from each row, as the first allele at each locus, and scale the frequencies to add up to 1."""
    table, loci = read_table(path, expect=_HEADER_WORDS), {}
    column = next((name for name in table.frame if re.search(r"freq|(^|_)fq$", column_key(name))), "frequency")
    frequencies = table.numbers(table.require(column))
    table.refuse(~(frequencies > 0), lambda _: f"{column} is not above zero. Correct it, or remove the row.")
    table.require_rows()
    for name in table.frame:
        if found := re.fullmatch(_GENE, column_key(name)):
            calls = CallCollector(as_text(table.frame.index.astype(str)), table.error)
            calls.add(table.text(name), found[1].upper())
            for gene, locus in calls.types().loci.items():
                loci[gene] = as_text([locus.calls[code].split("/")[0] for code in locus.codes[0]])
    return pd.DataFrame(loci), frequencies / frequencies.sum()


def hla_paths(name: str) -> list[Path]:
    """List a source's files. Of a folder, take what a known program wrote, or else all its files but logs."""
    path = files.locate(name)
    if not path.is_dir():
        return [path]
    inside = [each for each in files.files_under(path, depth=3) if "/." not in f"/{each.relative_to(path)}"]
    known = [each for each in inside if re.fullmatch(r"hla\.tsv|.*R1_bestguess_G\.txt|.*\.genotype\.json", each.name)]
    if not inside:
        raise InputError(f"{path}: is an empty folder. Name the files of HLA types.")
    return known or [each for each in inside if not any(map(_LOG.fullmatch, each.relative_to(path).parts))] or inside
