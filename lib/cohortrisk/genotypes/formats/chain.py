"""This module reads UCSC chain files, which carry positions from one genome build to another."""

from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.formats.builds import build_of_lengths
from cohortrisk.genotypes.variants import NO_SITE, chromosome_code
from cohortrisk.io import delimited


class Chain:
    """A ``Chain`` lifts from the build ``source`` to ``target``. Each is None unless chromosome lengths prove it."""

    def __init__(self, path: Path) -> None:
        files.require_file(path, "the chain file")
        blocks: list[tuple[int, int, int, int]] = []
        headers: list[list[str]] = []
        unfinished = False
        for number, line in enumerate(delimited.lines(path), 1):
            cells = line.split()
            try:
                if cells and cells[0] == "chain" and not unfinished:
                    headers.append(cells)
                    source, target, unfinished = int(cells[5]), int(cells[10]), True
                    codes = chromosome_code(cells[2]) << 32, chromosome_code(cells[7]) << 32
                elif cells and not line.startswith("#"):
                    size, source_gap, target_gap = map(int, cells if len(cells) == 3 else [*cells, "0", "0"])
                    header = headers[-1]
                    # Offsets count from 0, and on the reverse strand from the chromosome's far end.
                    first, step = (target + 1, 1) if header[9] == "+" else (int(header[8]) - target, -1)
                    blocks.append((codes[0] | source + 1, size, codes[1] | first, step))
                    source, target, unfinished = source + size + source_gap, target + size + target_gap, len(cells) == 3
            except (ValueError, IndexError):
                raise InputError(
                    f"{path}, line {number}: is not a line of a UCSC chain file. Check the file."
                ) from None
        if unfinished or not blocks:
            raise InputError(f"{path}: is cut short. Copy or download it again.")
        self.source = build_of_lengths((cells[2], int(cells[3])) for cells in headers)
        self.target = build_of_lengths((cells[7], int(cells[8])) for cells in headers)
        self._starts, self._sizes, self._targets, self._steps = np.array(sorted(blocks)).T

    def lift(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each site's new site, or ``NO_SITE`` unless it has just one, and whether that is on the other strand."""
        begun = np.searchsorted(self._starts, sites, "right")
        covering = begun - np.searchsorted(np.sort(self._starts + self._sizes), sites, "right")
        block = begun - 1
        offset = sites - self._starts[block]
        lifted = (covering == 1) & (offset < self._sizes[block])
        steps = self._steps[block]
        return np.where(lifted, self._targets[block] + steps * offset, NO_SITE), lifted & (steps < 0)
