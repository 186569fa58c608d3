"""This module finds the components by randomised block Krylov iteration (Musco and Musco 2015).

The genotypes Z, of shape (variants, people), are only ever multiplied a few variants at a time. Each pass gives the
sketch ZQ for one block Q of an orthonormal basis, and the product Z'ZQ, from which the next block comes.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

PASSES = 8
_EXTRA_COLUMNS = 10


def first_block(people: int, components: int, seed: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(people, components + _EXTRA_COLUMNS)))[0]


def next_block(basis: np.ndarray, product: np.ndarray) -> np.ndarray:
    """Give what the product adds to the basis, as (people, columns). It adds none once the basis spans all people."""
    return np.linalg.qr(np.hstack([basis, product]))[0][:, basis.shape[1] :]


def multiply(pieces: Iterable[np.ndarray], block: np.ndarray) -> dict[str, np.ndarray]:
    """Give the ``sketch`` of consecutive pieces of Z, their share of the ``product``, and their sum of ``squares``."""
    single, product, squares, sketches = block.astype(np.float32), np.zeros(block.shape), 0.0, []
    for genotypes in pieces:
        sketches.append(genotypes @ single)
        product += genotypes.T @ sketches[-1]
        squares += float(np.einsum("ij,ij->i", genotypes, genotypes).sum(dtype=np.float64))
    return {"sketch": np.concatenate(sketches), "product": product, "squares": np.array(squares)}


def decompose(
    pieces: Sequence[Callable[[], np.ndarray]], heights: Sequence[int], width: int, components: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give loadings of shape (variants, components) and eigenvalues, from the sketches that ``pieces`` load in turn.

    Each piece has the sketches of all passes side by side, for some of the variants.
    """
    import dask
    import dask.array
    from dask_ml.decomposition import TruncatedSVD

    sketch = dask.array.concatenate(
        [
            dask.array.from_delayed(dask.delayed(load)(), (height, width), np.float64)
            for load, height in zip(pieces, heights, strict=True)
        ]
    )
    with dask.config.set(scheduler="synchronous"):
        fitted = TruncatedSVD(components, algorithm="tsqr").fit(sketch)
        loadings = fitted.transform(sketch).compute()
    eigenvalues = (loadings**2).sum(axis=0)
    # The sign of a component is arbitrary, so one is fixed that does not depend on the seed.
    signs = np.sign((loadings**3).sum(axis=0))
    return loadings * np.where(signs < 0, -1, 1) / np.sqrt(np.maximum(eigenvalues, 1e-30)), eigenvalues
