"""This module tells a raw score from a probability, by what the score's run recorded."""

from cohortrisk.core.run_files import read_record
from cohortrisk.evaluation.calibration import BAND_PREVALENCE, ScoreScale
from cohortrisk.io.scores import Scores

# The kinds of model whose score is a probability, with its prevalence if every model of the kind has the same.
_PROBABILITIES = {"snp-net": BAND_PREVALENCE, "clinical-net": None, "fusion-net": None, "cell-plsda": None}


def recorded_scale(scores: Scores, column: str) -> ScoreScale | None:
    """Give the scale of a column of scores, or None if the table does not record it."""
    if column.removesuffix("_raw_probability") in set(scores.facts) - {column}:
        return ScoreScale(is_probability=True)
    if (facts := scores.facts.get(column)) is None:
        return None
    if "rescales" in facts:
        return ScoreScale(True, facts.get("risk_at")) if column.lower().endswith("risk") else ScoreScale()
    kind = facts.get("kind")
    if kind is None and facts.get("held_out"):
        kind = (read_record(scores.path.parent) or {}).get("recipe")
    if kind not in _PROBABILITIES:
        return ScoreScale()
    return ScoreScale(True, facts.get("probability_at", _PROBABILITIES[kind]))
