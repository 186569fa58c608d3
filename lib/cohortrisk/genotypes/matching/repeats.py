"""This module links the rows of a table of variants that repeat a record, or that split a multiallelic one."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortrisk.genotypes.calls.answers import ADDS, SWAPPED
from cohortrisk.genotypes.variants import NO_SITE, any_between
from cohortrisk.io.text_codes import BLANK, mixed, text_codes
from cohortrisk.io.text_columns import byte_lengths

# A record that is repeated more often than this is not helped by further copies.
_MOST_REPEATS = 8


class Links(NamedTuple):
    """Each row is read from its own record, and then from those of the rows ``others`` beside it in ``rows``.

    ``rows`` is sorted. One beyond the table's end stands for a site whose ALT alleles were split among records, and
    counts them together; ``pools`` gives that row for each of the sorted rows ``split``.
    """

    rows: np.ndarray
    others: np.ndarray
    hows: np.ndarray
    split: np.ndarray
    pools: np.ndarray

    def pooled(self, rows: np.ndarray) -> np.ndarray:
        """Give, in place of each row that belongs to a split site, the row that counts the whole site."""
        if not len(self.split):
            return rows
        places = np.searchsorted(self.split, rows)
        return np.where(self.split.take(places, mode="clip") == rows, self.pools.take(places, mode="clip"), rows)

    def expanded(self, rows: np.ndarray, table_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List, in order, all that ``rows`` are read from: the place in ``rows``, the table's row and its ``how``."""
        first, last = np.searchsorted(self.rows, rows), np.searchsorted(self.rows, rows, "right")
        has_own = rows < table_rows
        counts = last - first + has_own
        places = np.repeat(np.arange(len(rows)), counts)
        rank = np.arange(len(places)) - (np.cumsum(counts) - counts)[places] - has_own[places]
        found, hows, linked = rows[places], np.zeros(len(places), np.uint8), rank >= 0
        links = first[places[linked]] + rank[linked]
        found[linked], hows[linked] = self.others[links], self.hows[links]
        return places, found, hows


def _repeated(keys: np.ndarray) -> np.ndarray:
    ordered = np.sort(keys)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(any_between(twice, keys, keys))


def _runs_of_repeats(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the places of keys that occur twice or more, key by key; where each one's key starts there; and its size."""
    places = _repeated(keys)
    places = places[np.argsort(keys[places], kind="stable")]
    starts, ends = (np.searchsorted(keys[places], keys[places], side) for side in ("left", "right"))
    return places, starts, ends - starts


def find_links(table: pd.DataFrame, source: np.ndarray, rejoins: np.ndarray) -> Links:
    """Find the links within each ``source``. Split SNPs are linked only in a source for which ``rejoins`` holds."""
    sites = table["site"].to_numpy()
    rows = _repeated(sites if len(rejoins) == 1 else mixed(sites, source))
    rows = rows[(sites[rows] != NO_SITE) & (table["span"].to_numpy()[rows] == 0)]
    alleles, alt_index = table[["ref", "alt"]].take(rows), table["alt_index"].to_numpy()[rows]
    ref, alt = text_codes(alleles["ref"]), text_codes(alleles["alt"])
    is_snp = (byte_lengths(alleles["ref"]) <= 1) & (byte_lengths(alleles["alt"]) <= 1) & (alt_index == 0)
    # An insertion and a deletion can be spelled as each other's swap, so only SNPs may be swapped.
    swapped, place = is_snp & (alt < ref), mixed(sites[rows], source[rows])
    keys = mixed(place, np.where(swapped, alt, ref), np.where(swapped, ref, alt), np.minimum(alt_index, 1))
    places, starts, sizes = _runs_of_repeats(keys)
    sizes = np.minimum(sizes, _MOST_REPEATS)
    own = np.repeat(places, sizes)
    other = places[np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(own))]
    order = np.argsort(own, kind="stable")
    own, other = (each[order][(own != other)[order]] for each in (own, other))
    hows = np.where(swapped[own] != swapped[other], SWAPPED, 0)

    is_first = np.ones(len(rows), bool)
    is_first[places[starts != np.arange(len(places))]] = False
    members = np.flatnonzero(is_snp & is_first & rejoins[source[rows]] & (ref != BLANK) & (alt != BLANK))
    places, starts, _ = _runs_of_repeats(mixed(place, ref)[members])
    split, opens = rows[members[places]], starts == np.arange(len(starts))
    pools, order = len(table) + np.cumsum(opens) - 1, np.argsort(split)
    return Links(
        np.append(rows[own], pools),
        np.append(rows[other], split),
        np.append(hows, np.where(opens, 0, ADDS)).astype(np.uint8),
        split[order],
        pools[order],
    )
