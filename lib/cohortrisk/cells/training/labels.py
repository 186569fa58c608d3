"""This module reads the labels of cells from the store, or from a table with a row for each cell or each donor."""

import numpy as np
import pandas as pd

from cohortrisk.cells.filters import find_column
from cohortrisk.cells.spec import TrainsOnCells
from cohortrisk.cells.store import CellsGroup
from cohortrisk.core import files
from cohortrisk.io.labels import PeopleTable, rows_among
from cohortrisk.io.store.labels import open_labels
from cohortrisk.io.table import as_categories
from cohortrisk.learning.people import read_training_labels


def read_cell_labels(spec: TrainsOnCells, group: CellsGroup) -> PeopleTable:
    """Read a row for each cell. Where a table does not name the donors, the store does."""
    donor = find_column(group.annotation_names, spec.group or group.donor or "")
    if not spec.labels or not donor:
        return read_training_labels(spec, own_group="cells")
    path, ids, columns = files.locate(spec.labels), group.sample_ids(), [spec.label, *filter(None, [spec.by])]
    given = open_labels(path, id_column=spec.id_column, columns=[*columns, donor])
    rows, donors = rows_among(given.ids, ids), group.annotation(donor)
    if (rows < 0).all():
        codes, names = as_categories(donors)
        rows = np.append(given.rows_of(names, group.store), -1)[codes]
    elif given.table.find(donor):
        return read_training_labels(spec, own_group="cells")
    labels = {name: given.table.text(given.table.require(name, remedy="Check the name")) for name in columns}
    frame = pd.DataFrame(labels).reindex(rows).reset_index(drop=True)
    frame = frame.assign(sample_id=ids, simulated=given.simulated, **{spec.group: donors} if spec.group else {})
    return PeopleTable(path, frame=frame[rows >= 0])
