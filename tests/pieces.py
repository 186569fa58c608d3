"""A cohort with every kind of variant, which can be cut up and written in any format, and its scores by plain sums."""

import gzip
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from helpers import COMPLEMENT, END, PLAIN_PAIRS, Cohort, tool, write_vcf, write_weights

FORMATS = ("vcf", "vcf.gz", "gzip", "bcf", "pgen", "bed")
DEPTHS = [f'##FORMAT=<ID={name},Number=1,Type=Integer,Description="">' for name in ("DP", "MIN_DP", "GQ")]
_UNUSUAL = [("A", ["T"]), ("G", ["C"]), ("C", ["CTG"]), ("GAT", ["G"]), ("G", ["A", "T"]), ("CAG", ["C", "CT"])]
_SPACING, _CHROMOSOMES = 50, 3


@dataclass
class Genomes:
    """``sites`` has ``chrom``, ``position``, ``ref`` and a list of ``alts``. ``alleles`` are (sites, people, 2)."""

    samples: list
    sites: pd.DataFrame
    alleles: np.ndarray

    @staticmethod
    def random(seed, people=14, sites=54, missing=0.04):
        random, rows = np.random.default_rng(seed), []
        for number in range(sites):
            ref, alt = PLAIN_PAIRS[random.integers(len(PLAIN_PAIRS))]
            ref, alts = _UNUSUAL[number // 3 % len(_UNUSUAL)] if number % 3 == 0 else (ref, [alt])
            rows.append((str(1 + number * _CHROMOSOMES // sites), _SPACING * (number + 1), ref, alts))
        table = pd.DataFrame(rows, columns=["chrom", "position", "ref", "alts"])
        alleles = np.array([random.integers(len(alts) + 1, size=(people, 2)) for alts in table["alts"]])
        alleles[random.random((sites, people)) < missing] = -1
        return Genomes([f"p{n}" for n in range(people)], table, alleles)

    def take(self, sites=slice(None), people=slice(None)):
        return Genomes(list(np.array(self.samples)[people]), self.sites.iloc[sites], self.alleles[sites][:, people])

    def flipped(self):
        """Put the SNPs on the other strand, as some arrays have them."""
        rows = [
            (COMPLEMENT[ref], [COMPLEMENT[alt] for alt in alts]) if len(ref + alts[0]) == 2 else (ref, alts)
            for ref, alts in zip(self.sites["ref"], self.sites["alts"], strict=True)
        ]
        return replace(self, sites=self.sites.assign(ref=[ref for ref, _ in rows], alts=[alts for _, alts in rows]))

    def weights(self, path, seed):
        """Write a scoring file with frequencies. Give it, everyone's score, and where the effect allele is REF."""
        random, rows, scores = np.random.default_rng(seed), [], np.zeros(len(self.samples))
        for site, alleles in zip(self.sites.itertuples(), self.alleles, strict=True):
            pair = random.permutation([0, 1 + random.integers(len(site.alts))])
            weight, frequency = random.uniform(0.5, 1), random.uniform(0.3, 0.7)
            rows.append((site.chrom, site.position, *np.array([site.ref, *site.alts])[pair], weight, frequency))
            scores += weight * np.where(alleles[:, 0] < 0, 2 * frequency, (alleles == pair[0]).sum(axis=1))
        columns = "chr_name chr_position effect_allele other_allele effect_weight allelefrequency_effect"
        by_ref = np.array([row[2] for row in rows]) == self.sites["ref"].to_numpy()
        return write_weights(path, rows, columns), pd.Series(scores, self.samples), by_ref

    def fasta(self, path):
        bases = {chrom: ["T"] * (self.sites["position"].max() + _SPACING) for chrom in self.sites["chrom"]}
        for site in self.sites.itertuples():
            bases[site.chrom][site.position - 1 : site.position - 1 + len(site.ref)] = site.ref
        path.write_text("".join(f">{chrom}\n{''.join(each)}\n" for chrom, each in bases.items()))
        return path

    def records(self, *, only_carried=False):
        """``only_carried`` leaves out the ALT alleles that nobody here has, as `bcftools view -a` does."""
        for site, alleles in zip(self.sites.itertuples(), self.alleles, strict=True):
            kept = [n for n in range(1, len(site.alts) + 1) if not only_carried or (alleles == n).any()]
            names = {-1: ".", 0: "0"} | {allele: str(place) for place, allele in enumerate(kept, 1)}
            alt = ",".join(site.alts[allele - 1] for allele in kept) or "."
            yield site.chrom, site.position, ".", site.ref, alt, [f"{names[a]}/{names[b]}" for a, b in alleles]

    def gvcf(self, path):
        """Write the one person's variants, with blocks between them. A missing call is a block without reads."""
        records, start = [], {}
        for chrom, position, _, ref, alt, [call] in self.records(only_carried=True):
            if call == "0/0":
                continue
            first = start.get(chrom, 1)
            records.append((chrom, first, ".", "T", "<NON_REF>", "0/0:30:28", "GT:DP:MIN_DP", f"END={position - 1}"))
            if call == "./.":
                records.append((chrom, position, ".", ref[0], "<NON_REF>", "0/0:0", "GT:MIN_DP", f"END={position + 3}"))
            else:
                records.append((chrom, position, ".", ref, f"{alt},<NON_REF>", f"{call}:31", "GT:DP"))
            start[chrom] = position + 4
        for chrom in self.sites["chrom"].unique():
            records.append((chrom, start.get(chrom, 1), ".", "T", "<NON_REF>", "0/0:30", "GT:DP", "END=9000"))
        return write_vcf(path, self.samples, sorted(records, key=lambda record: record[:2]), [END, *DEPTHS])

    def bed(self, path, random):
        """Split the multiallelic records, and put each record's alleles in either order."""
        rows, copies = [], []
        for site, alleles in zip(self.sites.itertuples(), self.alleles, strict=True):
            for number, alt in enumerate(site.alts, 1):
                rows.append((site.chrom, site.position, ".", site.ref, alt))
                copies.append(np.where(alleles[:, 0] < 0, np.nan, (alleles == number).sum(axis=1)))
        table = pd.DataFrame(rows, columns=["chrom", "position", "id", "ref", "alt"])
        return Cohort(self.samples, table, np.array(copies)).swapped(random.random(len(rows)) < 0.5).bed(path)

    def write(self, stem, kind, random):
        if kind == "bed":
            return self.bed(stem.with_suffix(".bed"), random)
        records = list(self.records(only_carried=kind != "pgen" and random.random() < 0.5))
        vcf, path = write_vcf(stem.with_suffix(".vcf"), self.samples, records), stem.with_suffix(f".{kind}")
        if kind == "pgen":
            tool("plink2", "--vcf", vcf, "--make-pgen", "--out", stem)
        elif kind == "gzip":
            (path := stem.with_suffix(".vcf.gz")).write_bytes(gzip.compress(vcf.read_bytes()))
        elif kind != "vcf":
            tool("bcftools", "view", vcf, "-o", path)
            if random.random() < 0.5:
                tool("bcftools", "index", *["--tbi"] * (kind != "bcf" and random.random() < 0.5), path)
        return path
