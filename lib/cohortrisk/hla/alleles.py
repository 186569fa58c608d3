"""Comparing allele names, and the haplotypes that are known."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.hla.names import ABSENT, DRB345, UNTYPED

DR_DQ, DP = ("DRB1", DRB345, "DQA1", "DQB1"), ("DPA1", "DPB1")
RESOLUTIONS = ["none", "1 field", "allele lists", "groups", "2 fields", "3 fields", "4 fields"]
_DATA = Path(__file__).parent / "data"


@cache
def fields_of(allele: str) -> tuple[str, ...]:
    """The gene and then the fields, without a suffix: null DRB4*01:03:01:02N is DRB4*01:03:01 to three fields."""
    return (allele,) if allele in (UNTYPED, ABSENT) else tuple(re.split(r"[*:]", re.sub(r"[A-Z]$", "", allele)))


def cut_to(allele: str, fields: int) -> str:
    gene, *digits = fields_of(allele)
    return f"{gene}*{':'.join(digits[:fields])}" if digits else gene


def agree(first: str, second: str, fields: int = 4) -> bool:
    """At the resolution that both have, and no finer than ``fields``. Untyped agrees with nothing."""
    one, other = fields_of(first), fields_of(second)
    depth = min(len(one), len(other), fields + 1)
    return first != UNTYPED and one[:depth] == other[:depth]


def resolution_of(call: str) -> int:
    """Its place among ``RESOLUTIONS``. An untyped or absent allele does not lower a person's."""
    fields = len(fields_of(call.split("/")[0])) - 1
    name = (
        "allele lists"
        if "/" in call
        else "groups"
        if call.endswith(("G", "P"))
        else f"{min(fields, 4)} field{'s' * (fields > 1)}"
    )
    return RESOLUTIONS.index(name) if fields else len(RESOLUTIONS)


@cache
def known_haplotypes(loci: tuple[str, ...]) -> tuple[pd.DataFrame, np.ndarray]:
    """The alleles and rough European frequencies of the common haplotypes of ``DR_DQ`` or ``DP``."""
    table = pd.read_csv(_DATA / ("dr_dq_haplotypes.tsv" if loci == DR_DQ else "dp_haplotypes.tsv"), sep="\t")
    return table[list(loci)], (table["per_thousand"] / table["per_thousand"].sum()).to_numpy()


@cache
def _g_groups() -> dict[str, list[str]]:
    return pd.read_csv(_DATA / "g_groups.tsv", sep="\t").groupby("group")["member"].agg(list).to_dict()


@cache
def later_members() -> list[str]:
    """The alleles that a typing of exon 2 would report under another name."""
    return [member for group, members in _g_groups().items() for member in members if not agree(group, member, 2)]


def members_of(call: str) -> list[str]:
    """The alleles that a call may be. Of a group, those on known haplotypes, or else the one that it is named for."""
    members = []
    for allele in call.split("/"):
        if allele.endswith("P"):
            merged = [each for group, listed in _g_groups().items() if agree(group, allele) for each in listed]
            members += merged if any(not agree(each, allele) for each in merged) else [allele[:-1]]
        elif allele.endswith("G"):
            members += [each for group, listed in _g_groups().items() if agree(group, allele) for each in listed] or [
                allele[:-1]
            ]
        else:
            members.append(allele)
    return list(dict.fromkeys(members))
