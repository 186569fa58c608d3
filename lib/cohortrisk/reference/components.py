"""This module holds a reference's principal components, and projects people onto them with the scorer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cohortrisk.core.outcomes import DECIMALS, SUM_TOLERANCE
from cohortrisk.genotypes.kernel.terms import LACKING_CHANNEL, TERM
from cohortrisk.genotypes.matching.query import Matches, Outcome
from cohortrisk.reference.standardised import standard_values

# With fewer, as on a panel of risk SNPs, components follow chance and the score itself more than ancestry.
FEWEST_VARIANTS = 200
LEAST_PRESENT = 0.5
MISSING_COLUMN, RESIDUAL_COLUMN = "reference_missing", "reference_residual"
_SQUARES_CHANNEL, _FIRST_COMPONENT_CHANNEL = 1, 2
_MOST_UNKNOWN_REFERENCE = 0.01
# A component decides groups and adjusts scores only if it is this far above noise, and projections keep this much.
_CLEAR_OF_NOISE, _LEAST_KEPT = 1.2, 0.75
# At most one newcomer in this many reaches this likelihood ratio, over the components that keep less than this.
_ODDS_OF_A_MAKER, _KEPT_BY_NOISE = 10_000, 0.5


def component_columns(count: int) -> list[str]:
    return [f"pc{number + 1}" for number in range(count)]


def projection_shrinkage(eigenvalues: np.ndarray, total: float, variants: int, people: int) -> tuple[np.ndarray, int]:
    """Give the share of each component that a newcomer's projection keeps, and count those clear of noise.

    This is the factor of Lee, Zou and Wright (2010, doi:10.1214/10-AOS821). ``eigenvalues`` and ``total`` are sums of
    squares. Along a component of mere noise, new people have the variance of noise.
    """
    freedom, count = people - 1, len(eigenvalues)
    noise = max(total - eigenvalues.sum(), 1e-9 * total) / ((freedom - count) * (variants - count))
    seen, ratio = np.maximum(eigenvalues / (freedom * noise), 1), variants / freedom
    edge, middle = (1 + ratio**0.5) ** 2, (seen + 1 - ratio) / 2
    true = np.maximum(middle + np.sqrt(np.maximum(middle**2 - seen, 0)), 1)
    kept = np.where(seen > edge, (true - 1) / (true + ratio - 1), seen**-0.5)
    return kept, int(np.cumprod((seen > _CLEAR_OF_NOISE * edge) & (kept >= _LEAST_KEPT)).sum())


@dataclass(frozen=True)
class Components:
    """``Components`` have ``loadings`` of shape (variants, components), for ``rows`` of the reference's frequencies.

    Genotypes are standardised at ``frequency``. The first ``used`` components decide groups and adjust scores.
    ``variances`` are those of each component among newcomers.
    """

    rows: np.ndarray
    frequency: np.ndarray
    loadings: np.ndarray
    shrinkage: np.ndarray
    used: int
    variances: np.ndarray

    @property
    def columns(self) -> list[str]:
        return component_columns(len(self.shrinkage))

    def present(self, matches: Matches) -> float:
        """Give the share of the variants that a cohort has."""
        return float(matches.used[self.rows].mean())

    def hides_reference_calls(self, matches: Matches) -> bool:
        """Say whether variants are left out because the cohort is REF there, which would bias a projection."""
        return (matches.outcome[self.rows] == Outcome.UNKNOWN_REFERENCE_ALLELE).mean() > _MOST_UNKNOWN_REFERENCE

    def bind(self, matches: Matches) -> "Projection":
        """Make the projection of a cohort, from the ``matches`` of the reference's variants in it."""
        variants, count = self.loadings.shape
        found = matches.used[self.rows]
        chosen = np.flatnonzero(found)[np.argsort(matches.row[self.rows][found], kind="stable")]
        values, loadings = standard_values(self.frequency[chosen]), self.loadings[chosen].astype(np.float64)
        np.copyto(values, values[:, ::-1].copy(), where=~matches.effect_is_alt[self.rows[chosen], None])
        lacking = np.zeros(1 + count, np.int32)
        lacking[1 : 1 + self.used] = _FIRST_COMPONENT_CHANNEL + count + np.arange(self.used)
        terms = np.zeros((len(chosen), 1 + count), TERM)
        terms["row"] = matches.row[self.rows[chosen], None]
        terms["channel"], terms["lacking"] = _SQUARES_CHANNEL + np.arange(1 + count), lacking
        terms["values"][:, 0], terms["weight"][:, 0] = values**2, 1 / variants
        np.multiply(loadings[:, :, None], values[:, None], out=terms["values"][:, 1:])
        terms["weight"][:, 1 : 1 + self.used] = loadings[:, : self.used] ** 2
        absent = (self.loadings[~found, : self.used].astype(np.float64) ** 2).sum(axis=0)
        return Projection(terms.ravel(), _FIRST_COMPONENT_CHANNEL + count + self.used, self, 1 - found.mean(), absent)

    def made_by(self, places: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Mark who helped to make the components, as far as their ``places`` of shape (people, components) show it.

        A component of noise follows its own people, who lie several times as far out on it as any newcomer.
        """
        noise = self.shrinkage < _KEPT_BY_NOISE
        kept = self.shrinkage[noise]
        squares = places[:, noise] ** 2 / self.variances[noise] * (1 - missing[:, None])
        return (squares * (1 - kept**2) / 2 + np.log(kept)).sum(axis=1) > np.log(_ODDS_OF_A_MAKER)

    def as_if_left_out(self, places: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the places and residuals that the makers of the components would have had as newcomers.

        A person pulls each component towards themselves, in proportion to what the components leave unexplained.
        """
        people = len(places)
        left_out = places / (1 + (1 / self.shrinkage - 1) * (residuals / np.nanmean(residuals))[:, None])
        residuals = residuals + ((places**2 - left_out**2) * self.shrinkage**2).sum(axis=1)
        return left_out, residuals * (people + 1) / (people - 1)


@dataclass
class Projection:
    """A missing call and an absent variant both add nothing, and the rest is scaled up by the share that is present.

    That share is of its own squared loadings for each used component, and of the number of variants for the others.
    """

    terms: np.ndarray
    channels: int
    components: Components
    absent: float
    absent_of_used: np.ndarray

    def finish(self, sums: np.ndarray) -> dict[str, Any]:
        """Turn sums of shape (channels, people) into output columns, which are NaN for someone with too few calls.

        A component's variance is the share of all variance that it has.
        """
        (variants, count), used = self.components.loadings.shape, self.components.used
        missing = self.absent + sums[LACKING_CHANNEL]
        present = np.tile(1 - missing, (1 + count, 1))
        present[1 : 1 + used] = 1 - self.absent_of_used[:, None] - sums[_FIRST_COMPONENT_CHANNEL + count :]
        present[:, (present < LEAST_PRESENT - SUM_TOLERANCE).any(axis=0)] = np.nan
        scaled = sums[_SQUARES_CHANNEL : _FIRST_COMPONENT_CHANNEL + count] / present
        places = scaled[1:] / variants**0.5
        columns = dict(zip(self.components.columns, places / self.components.shrinkage[:, None], strict=True))
        columns[MISSING_COLUMN] = np.clip(missing, 0, 1)
        columns[RESIDUAL_COLUMN] = scaled[0] / variants - (places**2).sum(axis=0)
        return {name: values.round(DECIMALS) for name, values in columns.items()}
