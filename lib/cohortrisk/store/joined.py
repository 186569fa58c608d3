"""Several genotype files or stores as one cohort: people joined by id, variants by position and alleles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cohortrisk.errors import InputError
from cohortrisk.readers.blocks import Encoding
from cohortrisk.readers.labels import joined_simulated
from cohortrisk.readers.text_codes import BLANK, text_codes
from cohortrisk.readers.variants import NO_SITE, POOLED, distinct
from cohortrisk.schemas.options import Build, ReadOptions
from cohortrisk.store.genotypes import GenotypeStore
from cohortrisk.store.inputs import genotype_paths, open_genotypes
from cohortrisk.store.people import chosen_people, usable_ids


class JoinedGenotypes:
    """The headers of a cohort's files, checked against each other. Reads no variants."""

    def __init__(self, names: Sequence[str], options: ReadOptions) -> None:
        # A step is a ReadOptions with more fields, which tasks have no use for.
        self.options = ReadOptions(**options.model_dump(include=set(ReadOptions.model_fields)))
        self.files = [open_genotypes(path, options) for path in genotype_paths(names)]
        self.headers = [file.header() for file in self.files]
        self.notes = list(dict.fromkeys(note for header in self.headers for note in header.notes))
        self.encoding = Encoding.covering(header.encoding for header in self.headers)
        self.simulated = joined_simulated(
            [(file.path, each.samples, each.simulated) for file, each in zip(self.files, self.headers, strict=True)]
        )
        self.build = self._build()
        self.haploid_copies, *others = {file.haploid_copies() for file in self.files}
        if others:
            raise InputError(
                f"{self.name}: a store was imported with --haploid-copies 1. Pass it for the other inputs too."
            )
        ids = [
            header.samples if file.ids_are_checked else usable_ids(file.path, header.samples)
            for file, header in zip(self.files, self.headers, strict=True)
        ]
        withdrawn = max(len(header.samples) - len(usable) for header, usable in zip(self.headers, ids, strict=True))
        self.notes += [f"Left out: {withdrawn:,} withdrawn, with negative ids."] * bool(withdrawn)
        everyone = ids[0]
        if not all(others.equals(everyone) for others in ids[1:]):
            everyone = pd.concat(ids).drop_duplicates()
        self.samples = everyone[chosen_people(everyone, options)].reset_index(drop=True)
        self.left_out = withdrawn + len(everyone) - len(self.samples)
        if options.keep or options.remove:
            self.notes.append(f"Left out: {len(everyone) - len(self.samples):,} by --keep or --remove.")
        # For each file, its column for each of the cohort's people, or -1; None where they are the same.
        self.columns = [
            None if header.samples.equals(self.samples) else _columns(usable, self.samples)
            for header, usable in zip(self.headers, ids, strict=True)
        ]

    def _build(self) -> Build | None:
        stated = {header.build: str(file.path) for file, header in zip(self.files, self.headers, strict=True)}
        stated.setdefault(self.options.build, "--build")
        stated.pop(None, None)
        if len(stated) > 1:
            raise InputError(
                f"{stated['GRCh37']} says GRCh37, but {stated['GRCh38']} says GRCh38. A cohort has one genome build."
            )
        return next(iter(stated), None)

    @property
    def name(self) -> str:
        others = len(self.files) - 1
        return str(self.files[0].path) + (f" and {others} more" if others else "")

    @property
    def whole_store(self) -> GenotypeStore | None:
        """The store, if the cohort is all of one: its recorded counts then hold, and it can be split by people."""
        only = self.files[0]
        return only if isinstance(only, GenotypeStore) and len(self.files) == 1 and self.columns[0] is None else None

    def join_variants(self, tables: Sequence[pd.DataFrame]) -> tuple[pd.DataFrame, np.ndarray]:
        """The cohort's variant table, and the records that each of its rows is read from, in the order of the rows.

        A record has the fields ``row``, ``file``, ``chrom``, ``record``, ``alt_index`` and ``swapped``.
        """
        every = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
        file = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
        if len(tables) == 1 or not _share_a_site(tables):
            return every, _records(
                every, slice(None), np.arange(len(every), dtype=np.int32), file, np.zeros(len(every), bool)
            )
        source, leader, swapped = self._same_variants(every, file)
        leaders = distinct(leader)
        chromosome = pd.factorize(every["chrom"])[0][leaders]
        first_seen = pd.Series(chromosome).groupby(every["site"].to_numpy()[leaders] >> 32).transform("min")
        leaders = leaders[np.lexsort((every["position"].to_numpy()[leaders], first_seen))]
        row_of = np.empty(len(every), np.int64)
        row_of[leaders] = np.arange(len(leaders))
        order = np.argsort(row_of[leader], kind="stable")
        records = _records(every, source[order], row_of[leader][order], file[source][order], swapped[order])
        return every.iloc[leaders].reset_index(drop=True), records

    def _same_variants(self, every: pd.DataFrame, file: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of a row and the row that stands for its variant, and whether their alleles are swapped.

        Batches disagree on which allele is ALT, and a batch in which nobody has the rarer allele may not name it.
        """
        ref, alt, site = text_codes(every["ref"]), text_codes(every["alt"]), every["site"].to_numpy()
        alt_index, own = every["alt_index"].to_numpy(), np.arange(len(every))
        # An insertion and a deletion can be spelled as each other's swap, so only a .bim's indels may be swapped.
        unordered = np.array([file.path.suffix == ".bed" for file in self.files])[file]
        unordered |= ((every["ref"].str.len() <= 1) & (every["alt"].str.len() <= 1)).to_numpy()
        turned = unordered & (alt < ref)
        keys = pd.DataFrame(
            {
                "site": np.where(site == NO_SITE, -1 - own, site),
                "low": np.where(turned, alt, ref),
                "high": np.where(turned, ref, alt),
                "record_alts": np.where(alt_index == 0, 0, alt[own - np.maximum(alt_index, 0)]),
                "span": every["span"],
                "own": own,
            }
        )
        leader = keys.groupby(list(keys.columns[:-1]))["own"].transform("first").to_numpy()
        pairs = keys.assign(file=file)[alt_index != POOLED].iloc[lambda rows: leader[rows["own"]] == rows["own"]]
        pairs = pairs.drop_duplicates(["site", "low", "high", "file"])
        if (clash := pairs[pairs.duplicated(["site", "low", "high"]) & (pairs["span"] == 0)]).size:
            variant = every.iloc[clash["own"].iloc[0]]
            raise InputError(
                f"{self.files[clash['file'].iloc[0]].path}, record {variant['chrom']}:{variant['position']}: another "
                "file lists other ALT alleles for it. Split multiallelic records in all of them (`bcftools norm -m-`)."
            )
        lone = ((ref == BLANK) | (alt == BLANK)) & (keys["span"] == 0).to_numpy()
        full = np.flatnonzero(~lone & (leader == own) & (site != NO_SITE))
        named = pd.DataFrame({"site": np.tile(site[full], 2), "allele": np.append(ref[full], alt[full])})
        joined = pd.DataFrame({"site": site[lone], "allele": (ref + alt)[lone], "source": own[lone]}).merge(
            named.assign(leader=np.tile(full, 2), is_ref=np.repeat([True, False], len(full)))
        )
        joined = joined[joined["is_ref"] | unordered[joined["leader"]]]
        apart = ~np.isin(own, joined["source"])
        return (
            np.append(own[apart], joined["source"]),
            np.append(leader[apart], joined["leader"]),
            np.append((ref != ref[leader])[apart], joined["is_ref"] != (ref[joined["source"]] != BLANK)),
        )


def _share_a_site(tables: Sequence[pd.DataFrame]) -> bool:
    sites = np.concatenate([distinct(table["site"].to_numpy()) for table in tables])
    sites = sites[sites != NO_SITE]
    return len(distinct(sites)) < len(sites)


def _columns(ids: pd.Series, samples: pd.Series) -> np.ndarray:
    found = pd.Index(ids).get_indexer(samples)
    return np.where(found >= 0, ids.index.to_numpy()[found], -1)


def _records(
    every: pd.DataFrame, source: np.ndarray | slice, row: np.ndarray, file: np.ndarray, swapped: np.ndarray
) -> np.ndarray:
    which, names = pd.factorize(every["chrom"])
    chrom = np.array([name.encode() for name in names] or [b""])[which]
    fields = {
        "row": row.astype(np.int32, copy=False),
        "record": every["record"].to_numpy()[source],
        "file": file,
        "alt_index": every["alt_index"].to_numpy()[source],
        "swapped": swapped,
        "chrom": chrom[source],
    }
    records = np.empty(len(row), [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        records[name] = values
    return records
