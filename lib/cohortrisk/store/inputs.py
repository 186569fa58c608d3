"""Which reader a path needs."""

import glob
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.readers.genotype_file import GenotypeFile
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.store.genotypes import GenotypeStore
from cohortrisk.store.root import check_store, is_store

# Named, not imported, so that a run loads only the libraries of the formats that it meets.
_READERS = {
    ".pgen": "pgen.PgenFile",
    ".bed": "bed.BedFile",
    ".bgen": "bgen.BgenFile",
    ".bcf": "bcf.BcfFile",
    **dict.fromkeys((".vcz", ".vcz.zip"), "vcf_zarr.VcfZarrFile"),
    **dict.fromkeys((".vcf", ".vcf.gz", ".vcf.bgz", ".gvcf", ".gvcf.gz"), "vcf.VcfFile"),
}
_COMPANIONS = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen"}


def _reader_name(path: Path) -> str | None:
    return next((name for suffix, name in _READERS.items() if path.name.lower().endswith(suffix)), None)


def _in_natural_order(paths: Sequence[str]) -> list[str]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), path))


def _paths_named_by(name: str) -> list[Path]:
    path = files.locate(name)
    if is_store(path):
        return [path]
    if not files.is_local(path):
        check_store(path)
    if path.suffix in _COMPANIONS:
        path = path.with_suffix(_COMPANIONS[path.suffix])
    if path.exists() and _reader_name(path):
        return [path]
    if path.is_file():
        raise InputError(f"{path}: is not a store or a known genotype format ({', '.join(_READERS)}).")
    prefix = path / "genotypes" if path.is_dir() else path
    for suffix in (".pgen", ".bed"):
        if prefix.with_name(prefix.name + suffix).is_file():
            return [prefix.with_name(prefix.name + suffix)]
    if path.is_dir():
        raise InputError(f"{path}: is a folder but not a cohort store. Name the genotype files in it.")
    found = [Path(match) for match in _in_natural_order(glob.glob(str(path))) if _reader_name(Path(match))]  # noqa: PTH207
    if not found:
        raise InputError(f"{path}: does not exist. Check the path.")
    return found


def genotype_paths(names: Sequence[str]) -> list[Path]:
    """Each name is a store, a genotype file, a PLINK prefix, a pattern, or a folder that ``simulate`` wrote."""
    return list(dict.fromkeys(path for name in names for path in _paths_named_by(name)))


def open_genotypes(path: Path, options: ReadOptions) -> GenotypeFile:
    name = _reader_name(path)
    if name is None or is_store(path):
        return GenotypeStore(path, options)
    module, reader = name.split(".")
    return getattr(import_module(f"cohortrisk.readers.{module}"), reader)(path, options)
