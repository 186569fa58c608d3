"""Damage genotype files at random and score them: `python mutations.py FOLDER SEED ROUNDS`.

It runs as a process of its own, so that a crash shows as its exit status. It ends by printing how many files were
scored and how many refused.
"""

import gzip
import sys
import warnings
from pathlib import Path

import numpy as np

from cohortrisk import InputError, score
from helpers import DS, GP, Cohort, tool, write_vcf, write_weights
from pieces import DEPTHS, Genomes
from test_formats import certain, write_bgen

_TOKENS = [
    b"\t",
    b"\n",
    b"\r",
    b":",
    b",",
    b"/",
    b"|",
    b".",
    b"#",
    b"-",
    b"\xe9",
    b"\0",
    b" ",
    b"9" * 25,
    b"1e999",
    b"<*>",
]


def mutated(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at, size = int(random.integers(len(content) + 1)), int(random.integers(1, 30))
        token = _TOKENS[random.integers(len(_TOKENS))]
        start, stop, new = [
            (at, at + 1, random.bytes(1)),
            (at, at + 1, token),
            (at, at, token),
            (at, at + size, b""),
            (at, at, content[max(at - size * 9, 0) : at]),
            (at, at + 4, b"\xff" * 4),
            (at, len(content), b""),
        ][random.choice(7, p=[0.25, 0.25, 0.15, 0.1, 0.1, 0.1, 0.05])]
        content[start:stop] = new
    return bytes(content)


def targets(folder):
    """Give the file to damage, the inputs and the model to score, and how the damaged content is packed."""
    cohort, genomes = Cohort.random(7, 12), Genomes.random(0, people=3, sites=18)
    model, other = write_weights(folder / "w.txt", cohort.weights()), genomes.weights(folder / "v.txt", 0)[0]
    rows = [(*row, ["0/1:0.9:0.2,0.7,0.1:9"] * 3, "GT:DS:GP:DP") for row in cohort.variants.itertuples(index=False)]
    dosages, bed = write_vcf(folder / "d.vcf", "abc", rows, [DS, GP, *DEPTHS]), cohort.bed(folder / "c.bed")
    babies = [genomes.take(people=[n]).gvcf(folder / f"{n}.g.vcf") for n in range(3)]
    tool("bcftools", "view", dosages, "-o", indexed := folder / "i.vcf.gz")
    tool("bcftools", "index", indexed)
    (index := folder / "i.vcf.gz.csi").write_bytes(gzip.decompress(index.read_bytes()))
    yield from ((path, path, model, bytes) for path in (cohort.vcf(folder / "c.vcf"), dosages))
    yield cohort.vcf(folder / "g.vcf.gz"), folder / "g.vcf.gz", model, gzip.compress
    yield index, indexed, model, bytes
    yield babies[1], babies, other, bytes
    for name, options in {
        "n": {"compression": None},
        "z": {"compression": "zlib"},
        "1": {"layout": 1, "compression": None},
    }.items():
        path = write_bgen(folder / f"{name}.bgen", cohort, certain(cohort), **options)
        yield path, path, model, bytes
    yield from ((bed.with_suffix(suffix), bed, model, bytes) for suffix in (".bed", ".bim", ".fam"))


def main(folder, seed, rounds):
    warnings.simplefilter("error")
    random, scored, refused = np.random.default_rng(seed), 0, 0
    for path, sources, model, packing in targets(folder):
        whole = path.read_bytes()
        for number in range(rounds):
            print(path.name, number, flush=True)
            path.write_bytes(packing(mutated(whole, random)))
            try:
                score(sources, model, min_coverage=0.1, threads=1)
                scored += 1
            except InputError:
                refused += 1
        path.write_bytes(packing(whole))
    print(scored, refused)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
