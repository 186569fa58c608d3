"""This module reads and writes a reference: frozen allele frequencies, and any components and distributions."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from cohortrisk.core import files
from cohortrisk.genotypes.matching.frequencies import ReferenceFrequencies, checked_file, reference_folder
from cohortrisk.io.table import read_table
from cohortrisk.reference.components import Components, component_columns
from cohortrisk.reference.summaries import Summaries

COMPONENTS, SUMMARIES = "components.parquet", "summaries.json"


def _load_components(path: Path, facts: dict[str, Any]) -> Components:
    table = read_table(path, expect=["row"]).frame
    loadings = table[component_columns(facts["count"])].to_numpy()
    shrinkage, variances = np.array(facts["shrinkage"]), np.array(facts["variance_share"])
    return Components(
        table["row"].to_numpy(), table["frequency"].to_numpy(), loadings, shrinkage, facts["used"], variances
    )


@dataclass(frozen=True)
class Reference(ReferenceFrequencies):
    components: Components | None = None
    summaries: Summaries | None = None

    @staticmethod
    def load(path: Path) -> "Reference":
        frequencies, folder = ReferenceFrequencies.load(path), reference_folder(path) or path
        card = frequencies.card
        if not frequencies.is_built:
            return Reference(card, frequencies.table)
        paths = {name: checked_file(folder / name, checksum) for name, checksum in card["checksums"].items()}
        components = _load_components(paths[COMPONENTS], card["components"]) if COMPONENTS in paths else None
        summaries = TypeAdapter(Summaries).validate_python(files.read_json(paths[SUMMARIES]))
        return Reference(card, frequencies.table, components, summaries)

    def save(self, folder: Path) -> dict[str, Any]:
        names = [SUMMARIES]
        files.write_json(folder / SUMMARIES, asdict(self.summaries or Summaries()))
        if components := self.components:
            loadings = dict(zip(components.columns, components.loadings.T, strict=True))
            table = pd.DataFrame({"row": components.rows, "frequency": components.frequency, **loadings})
            with files.atomic(folder / COMPONENTS) as handle:
                table.to_parquet(handle, index=False, use_dictionary=False, write_statistics=False)
            names.append(COMPONENTS)
        checksums = {name: files.content_fingerprint(folder / name) for name in names}
        return ReferenceFrequencies(self.card | {"checksums": checksums}, self.table).save(folder)

    def distributions(self) -> pd.DataFrame:
        """Give a row for each model and population, with the mean and SD of its scores or of their log-odds."""
        return pd.DataFrame(
            {"model": model, "group": name, "people": each.people, "mean": each.mean, "sd": each.sd}
            | {"log_odds": norms.log_odds}
            for model, norms in (self.summaries or Summaries()).models.items()
            for name, each in norms.groups.items()
        )
