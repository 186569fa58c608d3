"""This module finds a reference's principal components: it chooses people, prunes variants, and runs the passes."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, Part, load_arrays
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.variants import chromosome_of, position_of
from cohortrisk.reference.components import FEWEST_VARIANTS, Components, projection_shrinkage
from cohortrisk.reference.standardised import ld_prune, standardised
from cohortrisk.reference_build import sketch
from cohortrisk.reference_build.calls import CommonCalls, Counted
from cohortrisk.reference_build.spec import BuildReference

# More of either would cost time and size, and hardly move the leading components.
MOST_PEOPLE, MOST_VARIANTS = 10_000, 200_000
# The extended MHC, in either build.
_MHC = 6, 25_000_000, 35_000_000
_LAST_AUTOSOME = 22
# An A/T or C/G SNP could be read from the wrong strand in a later cohort.
_PLAIN_SNPS = ["AC", "AG", "CA", "CT", "GA", "GT", "TC", "TG"]
_VARIANTS_AT_ONCE, _VARIANTS_IN_A_TASK = 128, 8_192
# pgsc_calc's number. Telling more populations apart takes more.
_USUAL_USED = 4


class ComponentFacts(TypedDict, total=False):
    """This is the entry ``components`` of ``reference.json``. Where there are none, it has only ``variants``."""

    count: int
    used: int
    clear_of_noise: int
    variants: int
    people: int
    variance_share: list[float]
    shrinkage: list[float]


def candidate_rows(index: VariantIndex, min_quality: float) -> np.ndarray:
    """Mark the autosomal SNPs with two alleles that lie outside the MHC, and are alone at their position."""
    table, chromosome, position = index.table, chromosome_of(index.sites), position_of(index.sites)
    plain = ((table["ref"].str.len() == 1) & (table["ref"] + table["alt"]).str.upper().isin(_PLAIN_SNPS)).to_numpy()
    in_mhc = (chromosome == _MHC[0]) & (position >= _MHC[1]) & (position <= _MHC[2])
    alone = ~pd.Series(index.sites).duplicated(keep=False).to_numpy()
    poor = table["quality"].to_numpy() < np.float32(min_quality)
    return plain & alone & ~in_mhc & ~poor & (chromosome >= 1) & (chromosome <= _LAST_AUTOSOME)


def fitting_people(populations: np.ndarray, seed: int) -> np.ndarray:
    """Choose everyone or, in a large cohort, a sample that takes as many from each population as it can."""
    shuffled = np.random.default_rng(seed).permutation(len(populations))
    turn = pd.Series(shuffled).groupby(populations[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:MOST_PEOPLE]])


def _genotypes(
    calls: CommonCalls, variants: np.ndarray, cancel: CancelMarker
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(variants), _VARIANTS_AT_ONCE):
        cancel.check()
        some = variants[start : start + _VARIANTS_AT_ONCE]
        yield standardised(calls.read(some["number"]), some["frequency"], calls.people), some


def _prune(calls: CommonCalls, listed: Path, rows: range, max_r2: float, cancel: CancelMarker) -> Arrays:
    variants = files.load_array(listed)[rows.start : rows.stop]
    blocks = ((each, position_of(some["site"])) for each, some in _genotypes(calls, variants, cancel))
    return {"kept": ld_prune(blocks, calls.people, max_r2)}


def _multiply(calls: CommonCalls, listed: Path, rows: range, block: Path, cancel: CancelMarker) -> Arrays:
    variants = files.load_array(listed)[rows.start : rows.stop]
    return sketch.multiply((each for each, _ in _genotypes(calls, variants, cancel)), files.load_array(block))


def _side_by_side(paths: tuple[Path, ...]) -> np.ndarray:
    return np.hstack([load_arrays(path)["sketch"] for path in paths], dtype=np.float64)


def _pruned(counted: Counted, sites: np.ndarray, max_r2: float, executor: Executor) -> np.ndarray:
    """Give the ``number``, ``site`` and ``frequency`` of the common variants that survive, in the genome's order."""
    variants = np.empty(len(sites), [("number", np.int64), ("site", np.int64), ("frequency", np.float64)])
    order, folder = np.argsort(sites), executor.work / "components"
    variants["number"], variants["site"], variants["frequency"] = order, sites[order], counted.frequencies[order]
    files.save_array(folder / "common.npy", variants)
    edges = [*np.flatnonzero(np.diff(chromosome_of(variants["site"]), prepend=0)).tolist(), len(variants)]
    task = partial(_prune, counted.calls, folder / "common.npy")
    parts = [
        Part(folder / "pruned" / f"{start}.npz", [partial(task, range(start, stop), max_r2)])
        for start, stop in pairwise(edges)
    ]
    executor.run_parts("thinning", parts)
    variants = variants[np.concatenate([load_arrays(part.path)["kept"] for part in parts])]
    count = min(len(variants), MOST_VARIANTS)
    return variants[np.arange(count) * len(variants) // max(count, 1)]


def _decomposed(
    calls: CommonCalls, variants: np.ndarray, count: int, seed: int, executor: Executor
) -> tuple[np.ndarray, np.ndarray, float]:
    """Give the loadings, the eigenvalues, and the sum of all eigenvalues."""
    folder = executor.work / "components"
    files.save_array(folder / "pruned.npy", variants)
    edges = np.linspace(0, len(variants), 1 + -(-len(variants) // _VARIANTS_IN_A_TASK)).astype(int).tolist()
    pieces, task = [range(*pair) for pair in pairwise(edges)], partial(_multiply, calls, folder / "pruned.npy")
    block, basis, passes = sketch.first_block(calls.people, count, seed), np.zeros((calls.people, 0)), []
    for number in range(1, sketch.PASSES + 1):
        files.save_array(saved := folder / f"block-{number}.npy", block)
        parts = [Part(folder / f"pass-{number}" / f"{rows.start}.npz", [partial(task, rows, saved)]) for rows in pieces]
        executor.run_parts(f"components pass {number}", parts)
        passes.append([part.path for part in parts])
        product, total = np.zeros(block.shape), 0.0
        for result in map(load_arrays, passes[-1]):
            product, total = product + result["product"], total + float(result["squares"])
        basis = np.hstack([basis, block])
        if not (block := sketch.next_block(basis, product)).size:
            break
    executor.stage("decomposing")
    loaders = [partial(_side_by_side, paths) for paths in zip(*passes, strict=True)]
    return *sketch.decompose(loaders, list(map(len, pieces)), basis.shape[1], count), total


def find_components(
    counted: Counted, index: VariantIndex, populations: int, spec: BuildReference, executor: Executor
) -> tuple[Components | None, ComponentFacts]:
    """Find the components, whose ``rows`` are the cohort's, and give facts about them. Too few variants give None."""
    people, variants = counted.calls.people, counted.common
    if len(variants) >= FEWEST_VARIANTS:
        variants = _pruned(counted, index.sites[counted.common], spec.max_r2, executor)
    if len(variants) < FEWEST_VARIANTS:
        return None, {"variants": len(variants)}
    loadings, eigenvalues, total = _decomposed(counted.calls, variants, spec.components, spec.seed, executor)
    shrinkage, clear = projection_shrinkage(eigenvalues, total, len(variants), people)
    used = min(clear, max(_USUAL_USED, populations - 1)) if spec.used_components is None else spec.used_components
    rows = counted.common[variants["number"]]
    variances = eigenvalues / total
    return Components(rows, variants["frequency"].copy(), loadings.astype(np.float32), shrinkage, used, variances), {
        "count": spec.components,
        "used": used,
        "clear_of_noise": clear,
        "variants": len(variants),
        "people": people,
        "variance_share": variances.tolist(),
        "shrinkage": shrinkage.tolist(),
    }
