"""This module keeps the ``hla`` group of a store, which has two codes for each person at each locus."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.hla.typings import HlaTypes, Locus
from cohortrisk.io.store.groups import StoreGroup, write_columns
from cohortrisk.io.store.variables import SAMPLE_ID, Variable


def write_hla(staged: Path, types: HlaTypes) -> dict[str, Any]:
    columns = {SAMPLE_ID: types.ids}
    for name, locus in types.loci.items():
        columns |= {
            variable: pd.Series(codes) for variable, codes in zip(hla_variables(name), locus.codes, strict=True)
        }
    return write_columns(staged, columns) | {
        "simulated": types.simulated,
        "may_be_groups": types.may_be_groups,
        "calls": {name: locus.calls for name, locus in types.loci.items()},
        "typed": {name: int(locus.codes.any(axis=0).sum()) for name, locus in types.loci.items()},
    }


class HlaGroup(StoreGroup):
    name = "hla"

    @property
    def typed(self) -> dict[str, int]:
        """Count the people who have a call at each locus."""
        return self.manifest["typed"]

    @property
    def may_be_groups(self) -> bool:
        return self.manifest.get("may_be_groups", False)

    def loci(self, names: Sequence[str], rows: range | None = None) -> dict[str, Locus]:
        """Read these loci. A locus that the store lacks is untyped in everyone."""
        return {
            name: Locus(
                self.manifest["calls"][name], np.stack([self.column(v.name, rows) for v in hla_variables(name)])
            )
            if name in self.typed
            else Locus.untyped(self.people if rows is None else len(rows))
            for name in names
        }

    def types(self) -> HlaTypes:
        return HlaTypes(self.sample_ids(), self.loci(list(self.typed)), self.simulated, self.may_be_groups)

    def write_only(self, staged: Path, kept: np.ndarray) -> dict[str, Any]:
        return write_hla(staged, self.types().only(kept))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"people_typed": self.typed}

    def _calls(self, block_id: tuple[int, ...]) -> np.ndarray:
        loci = self.loci(list(self.typed), self.blocks[block_id[0]]).values()
        return np.stack([np.array(locus.calls, object)[locus.codes.T] for locus in loci], axis=1)

    def dataset(self) -> Any:
        import dask.array as da
        import xarray as xr

        chunks = tuple(map(len, self.blocks)), (len(self.typed),), (2,)
        calls = da.map_blocks(
            self._calls, chunks=chunks, meta=np.empty((0, 0, 0), object), name=f"hla-{self.fingerprint()}"
        )
        comment = {"comment": "The allele as it was typed; 'absent' for a gene that is not there; empty if untyped."}
        coords = {SAMPLE_ID.name: (SAMPLE_ID.dims, self.sample_ids().to_numpy()), "locus": list(self.typed)}
        variables = {"call_allele": (("samples", "locus", "ploidy"), calls, comment)}
        return xr.Dataset(variables, coords, {"simulated": self.simulated}).set_xindex(SAMPLE_ID.name)


def hla_variables(locus: str) -> list[Variable]:
    meaning = f"An allele of {locus}, as its place among the manifest's calls: 0 is untyped, and 1 absent."
    return [Variable(f"{locus}_{copy}", ("samples",), "uint16", meaning) for copy in (1, 2)]
