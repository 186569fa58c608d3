"""This module finds typings of exon 2 alone, which often name a G or P group by its first allele."""

from collections.abc import Mapping

import numpy as np

from cohortrisk.hla.alleles import agree, fields_of, later_members, members_of
from cohortrisk.hla.names import USED_GENES
from cohortrisk.hla.typings import Locus

# With this DRB1 family, the allele that names a group, and the member that nearly all such haplotypes carry.
_TELLING = (("DRB1*11", "DQA1*05:01", "DQA1*05:05"), ("DRB1*07", "DQB1*02:01", "DQB1*02:02"))
_FEWEST_CARRIERS = 10
MAY_BE_GROUPS = (
    "Some HLA types came from a file with too few people to show whether its names are exact or stand for G groups. "
    "They were taken as exact; if only exon 2 was typed, import them with --names-are groups."
)


def _carriers(loci: Mapping[str, Locus], allele: str) -> np.ndarray:
    locus = loci[fields_of(allele)[0]]
    is_allele = np.array([len(members_of(call)) == 1 and agree(call, allele) for call in locus.calls])
    return is_allele[locus.codes].any(axis=0)


def looks_like_groups(loci: Mapping[str, Locus]) -> str:
    """Describe a sign that the names stand for G groups, or give empty text if there is none."""
    for family, name, member in _TELLING:
        if {"DRB1", fields_of(name)[0]} <= set(loci) and not _carriers(loci, member).any():
            count = (_carriers(loci, family) & _carriers(loci, name) & ~_carriers(loci, "DRB1*03")).sum()
            if count >= _FEWEST_CARRIERS:
                return f"{count:,} people with {family} have {name} and nobody has {member}"
    return ""


def could_be_groups(loci: Mapping[str, Locus]) -> bool:
    """Say whether a name could stand for a G group of several alleles, and no call shows how fine the typing is."""
    calls = [call for name, locus in loci.items() if name in USED_GENES for call in locus.calls]
    alleles = {allele for call in calls for allele in call.split("/") if "*" in allele}
    if any(allele.endswith(("G", "P")) or len(fields_of(allele)) > 4 for allele in alleles):
        return False
    if any(agree(allele, member) for allele in alleles if len(fields_of(allele)) > 2 for member in later_members()):
        return False
    return any(_as_group(allele) != allele for allele in alleles)


def _as_group(allele: str) -> str:
    suffix = {3: "P", 4: "G"}.get(len(fields_of(allele)), "") if allele[-1:].isdigit() else ""
    return allele + suffix if len(members_of(allele + suffix)) > 1 else allele


def as_groups(locus: Locus) -> Locus:
    """Read names as G or P groups, where the group holds other alleles of known haplotypes."""
    return Locus.of(["/".join(map(_as_group, call.split("/"))) for call in locus.calls], locus.codes)
