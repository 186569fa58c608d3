"""Steps that every genotype model takes when it binds to a cohort."""

from cohortrisk.errors import InputError
from cohortrisk.genetics.alleles import VariantIndex
from cohortrisk.genetics.matching import match
from cohortrisk.genetics.query import Matches, Query
from cohortrisk.models.match_log import MatchLog
from cohortrisk.models.protocol import ModelRefusedError, lacks_too_much
from cohortrisk.schemas.options import MatchOptions


def match_model(source: str, query: Query, index: VariantIndex, options: MatchOptions) -> Matches:
    try:
        return match(query, index, options)
    except InputError as error:
        raise ModelRefusedError(f"{source}: cannot be scored on this cohort: {error}") from None


def require_coverage(source: str, log: MatchLog, options: MatchOptions, *, of_rows: bool) -> None:
    """A scoring file needs its share of rows and of weight; a built-in only of weight."""
    weight, needed = 1 - log.lacking_share, options.min_coverage
    if lacks_too_much(1 - min(weight, log.row_coverage if of_rows else 1), needed):
        raise ModelRefusedError(
            f"{source}: the genotypes match {log.used.sum():,} of its {len(log.used):,} rows "
            f"({log.row_coverage:.1%}) and {max(weight, 0):.1%} of its weight; "
            f"{needed:.0%} of {'both' if of_rows else 'the weight'} is needed "
            f"(--min-coverage). {log.shortfall()}",
            log,
        )
