"""This module names genome builds, and finds the build that a VCF header proves."""

import re
from collections.abc import Iterable

from cohortrisk.genotypes.options import Build
from cohortrisk.genotypes.variants import chromosome_code

_NAMES = {
    "grch37": "GRCh37", "hg19": "GRCh37", "b37": "GRCh37", "37": "GRCh37",
    "grch38": "GRCh38", "hg38": "GRCh38", "b38": "GRCh38", "38": "GRCh38",
    "ncbi36": "NCBI36", "hg18": "NCBI36", "ncbi35": "NCBI35", "hg17": "NCBI35",
}  # fmt: skip

# These are the lengths of chromosomes 1 to 22 and X in the Genome Reference Consortium's assemblies.
_LENGTHS: dict[Build, tuple[int, ...]] = {
    "GRCh37": (
        249250621, 243199373, 198022430, 191154276, 180915260, 171115067, 159138663, 146364022,
        141213431, 135534747, 135006516, 133851895, 115169878, 107349540, 102531392, 90354753,
        81195210, 78077248, 59128983, 63025520, 48129895, 51304566, 155270560,
    ),
    "GRCh38": (
        248956422, 242193529, 198295559, 190214555, 181538259, 170805979, 159345973, 145138636,
        138394717, 133797422, 135086622, 133275309, 114364328, 107043718, 101991189, 90338345,
        83257441, 80373285, 58617616, 64444167, 46709983, 50818468, 156040895,
    ),
}  # fmt: skip


def build_named(name: str) -> str | None:
    """Give the usual name of a build, or None for ``NR`` and the like."""
    return _NAMES.get(name.strip().lower().split(".")[0])


def build_in_header(header: str) -> Build | None:
    """Find the build whose chromosome lengths a VCF or .pvar header gives, if it gives those of just one."""
    contigs = re.findall(r"^##contig=<ID=([^,>]+).*?,length=(\d+)", header, re.MULTILINE)
    return build_of_lengths((name, int(length)) for name, length in contigs)


def build_of_lengths(contigs: Iterable[tuple[str, int]]) -> Build | None:
    stated = {(chromosome_code(name), length) for name, length in set(contigs)}
    builds = [build for build, lengths in _LENGTHS.items() if stated & set(enumerate(lengths, 1))]
    return builds[0] if len(builds) == 1 else None
