"""The base of logged values, and how trees treat a rare class."""

import json

import numpy as np
import pytest
import scipy.sparse

import cohortrisk
from cell_helpers import changed, logged, make_cells, stored
from cohortrisk import InputError
from helpers import close

CELLS = make_cells(cells=120)
TRAINING = {"label": "disease", "group": "donor", "permutations": 0, "folds": 2}


def some_genes(total, base, *, recorded=False, blurred=False):
    """With genes dropped, the totals no longer show the base. Blurred, as after a correction, the counts do not."""
    cells = changed(logged(CELLS, total, base), genes=slice(100))
    values = scipy.sparse.csr_matrix(cells.X)
    if blurred:
        values.data -= np.random.default_rng(0).uniform(0, 0.2, values.nnz)
    return changed(cells, X=values, uns=cells.uns if recorded else {})


def scale(cells, tmp_path, **options):
    return cohortrisk.inspect(stored(cells, tmp_path / "store", overwrite=True, **options))["cells"]["values"]


@pytest.mark.parametrize(("base", "name"), [(None, "log("), (2, "log2("), (10, "log10(")])
def test_the_base_comes_from_the_values_the_file_or_the_user(tmp_path, base, name):
    assert scale(some_genes(1e6, base), tmp_path, logged_total=1e6).startswith(name)
    assert scale(some_genes(1e6, base, recorded=True, blurred=True), tmp_path, logged_total=1e6).startswith(name)
    silent = some_genes(1e6, base, blurred=True)
    assert scale(silent, tmp_path, logged_total=1e6, logged_base=base or "e").startswith(name)
    with pytest.raises(InputError, match="Pass --logged-base"):
        scale(silent, tmp_path, logged_total=1e6)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (lambda: some_genes(1e6, 2), {"logged_total": 1e6, "logged_base": "e"}, "logged to base 2"),
        (lambda: some_genes(1e6, 2, blurred=True), {"logged_total": 1e6, "logged_base": "e"}, "a cell at least"),
        (lambda: some_genes(1e6, 2), {"logged_total": 1e4}, "a cell at least"),
        (lambda: logged(CELLS), {"logged_total": 1e6}, "every cell 10,000 counts"),
        (lambda: CELLS, {"logged_base": 2}, "not logged"),
    ],
)
def test_values_that_the_stated_scale_cannot_give_are_refused(tmp_path, cells, options, message):
    with pytest.raises(InputError, match=message):
        scale(cells(), tmp_path, **options)


def test_log2_cpm_scores_as_the_natural_logarithm_does(tmp_path):
    natural = stored(some_genes(1e4, None), tmp_path / "natural", logged_total=1e4)
    cpm = stored(some_genes(1e6, 2), tmp_path / "cpm", logged_total=1e6)
    cohortrisk.train("cell-plsda", natural, out=tmp_path / "m", components=2, **TRAINING)
    close(*(cohortrisk.score(store, tmp_path / "m")["m"] for store in (natural, cpm)), 1e-4)


def test_a_stated_total_that_the_training_cells_contradict_is_refused(tmp_path):
    cohortrisk.train("cell-plsda", stored(CELLS, tmp_path / "counts"), out=tmp_path / "m", components=2, **TRAINING)
    right, wrong = (stored(some_genes(1e5, 2), tmp_path / f"{total:.0f}", logged_total=total) for total in (1e5, 1e6))
    assert cohortrisk.score(right, tmp_path / "m", min_coverage=0.1)["m"].notna().all()
    with pytest.raises(InputError, match="with the right --logged-total"):
        cohortrisk.score(wrong, tmp_path / "m", min_coverage=0.1)


def test_trees_find_a_rare_class_by_default(tmp_path):
    cells = make_cells(cells=640, effect=0.5)
    is_kept = (cells.obs["disease"] == "control").to_numpy() | (np.arange(640) % 4 == 0)
    store = stored(changed(cells, rows=is_kept), tmp_path / "store")
    recalls = {}
    for name, options in {"default": {}, "weights": {"balance": "weights"}}.items():
        cohortrisk.train("cell-trees", store, out=tmp_path / name, trees=50, **TRAINING, **options)
        recalls[name] = json.loads((tmp_path / name / "metrics.json").read_text())["by_donor"]["recall"]
    assert recalls["weights"] < 0.2 and recalls["default"] > 0.55
