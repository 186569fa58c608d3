"""What a screen's figures rest on, in words."""

from cohortrisk.schemas.analysis import DEFAULT_SENSITIVITY, Screen


def assumptions_of(spec: Screen, route: str, auc: float | None, stratified: bool) -> list[str]:
    sensitivity = DEFAULT_SENSITIVITY if spec.sensitivity is None else spec.sensitivity
    cut = f"the highest score that finds {100 * sensitivity:g}% of cases"
    for value, text in (
        (spec.cut, "a score of {:g}"),
        (spec.centile, "the population's centile {:g}"),
        (spec.capacity, "set to flag at most {:,}"),
    ):
        cut = cut if value is None else text.format(value)
    cut = f"centile {spec.centile:g} of {spec.centile_of}" if spec.centile_of else cut
    holds = {
        f"The test has sensitivity {spec.sensitivity} and specificity {spec.specificity}, taken as exact.": route
        == "stated",
        f"The cut is {cut}. Scores above it are flagged, and a case with no result counts as missed.": route
        != "stated",
        "The study's cases and controls stand for the population's future cases and its other people.": route
        == "study",
        "The study's cases stand for future cases; the population cohort gives the flag rate, at every risk.": route
        == "study and cohort",
        f"There are no labels. Cases found rest on assuming an AUC of {auc} in this population, with scores "
        "that some rescaling makes normal with equal variance in cases and others. "
        "They have no interval.": route == "assumed AUC",
        "Strata are the reference's most similar groups.": stratified and not spec.by,
        "Each stratum has the same risk and AUC.": stratified and auc,
        "That AUC cannot also hold across strata whose scores differ, so their cases found need not add up to the "
        "whole's.": stratified and auc,
        "A stratum's share of cases is the study's, which must not have been sampled or matched by it.": stratified
        and not auc,
        "A stratum's own cut flags the same share of it as the common cut does of those it was set on. "
        "Equal flag rates do not prove equal accuracy.": stratified,
        "The second test's errors are independent of the genetic score.": spec.second_sensitivity is not None,
        "Intervals (95%) are for the expected numbers at this cut and risk; any one year's counts vary more.": route
        != "stated",
    }
    return [text for text, applies in holds.items() if applies]
