"""This module holds the fits of the ``snp-net`` recipe. All see only the training set, with its missing calls drawn.

The shared arrays are ``calls``, ``is_case``, ``folds``, ``undersampling``, ``betas``, ``entropy``, ``chromosomes`` and,
where there is an offset, the panel's ``score`` and then the ``offsets``: a column for each fold, and one for the refit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cohortrisk.core.parts import Arrays
from cohortrisk.evaluation.logistic import fit_logistic, logit
from cohortrisk.genotypes.snp_net.grid import Setting
from cohortrisk.genotypes.snp_net.model import network_inputs, run_layers
from cohortrisk.genotypes.snp_net.spec import TrainSnpNet
from cohortrisk.learning.lasso import deviance, lasso_path

Data = Mapping[str, np.ndarray]
_PENALTIES = 15


def undersampling_ranks(is_case: np.ndarray, folds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Rank the controls for undersampling, as (people,). A control is in the 1:k sample if its rank is below k.

    So the samples are nested, and each fold has the ratio.
    """
    ranks = np.zeros(len(is_case))
    for fold in np.unique(folds):
        controls = np.flatnonzero((folds == fold) & ~is_case)
        ranks[random.permutation(controls)] = np.arange(len(controls)) / is_case[folds == fold].sum()
    return ranks


def in_sample(data: Data, ratio: str) -> np.ndarray:
    return data["undersampling"] < (np.inf if ratio == "none" else int(ratio[-1]))


def entropy_sums(chromosomes: np.ndarray, kind: str) -> np.ndarray:
    """Mark which variants each entropy input adds up, as (variants, inputs)."""
    each, everything = chromosomes[:, None] == np.unique(chromosomes), np.ones((len(chromosomes), 1))
    chosen = {"none": [], "global": [everything], "chromosome": [each], "both": [everything, each]}[kind]
    return np.hstack([np.zeros((len(chromosomes), 0)), *chosen])


def fit_offset(data: Data, fold: int, check: Callable[[], None]) -> Arrays:
    """Fit a line through the panel's score, and a lasso path of what single SNPs add, without one fold.

    Each row of ``path`` is an intercept, the score's slope, and each SNP's log-odds.
    """
    used = data["folds"] != fold
    calls, is_case, score = data["calls"], data["is_case"], data["score"]
    line = np.nan_to_num(fit_logistic(score[used][None], is_case[used]).coefficients)
    varies = np.flatnonzero(np.ptp(calls[used], axis=0))
    penalties = is_case.std() * np.geomspace(8, 0.5, _PENALTIES) / np.sqrt(len(is_case))
    penalties[0] = 1
    found = lasso_path(
        calls[used][:, varies].T, is_case[used], np.ones(used.sum()), penalties, check, line[0] + line[1] * score[used]
    )
    path = np.zeros((len(found), 2 + calls.shape[1]))
    path[:, 0], path[:, 1], path[:, 2 + varies] = found[:, 0] + line[0], line[1], found[:, 1:]
    log_odds = path @ np.vstack([np.ones((~used).sum()), score[~used], calls[~used].T])
    return {"path": path, "deviance": deviance(log_odds, is_case[~used], np.ones(log_odds.shape[1]))}


def choose_offsets(results: Sequence[Arrays]) -> np.ndarray:
    """Take from the path of each fold, and of the refit, the row whose left-out deviance over all folds is least."""
    best = np.argmin(np.sum([result["deviance"] for result in results], axis=0).round(6))
    return np.array([result["path"][best] for result in results])


@dataclass(frozen=True)
class Stack:
    """A ``Stack`` holds settings to cross-validate together or, with ``epochs``, one setting to refit."""

    spec: TrainSnpNet
    settings: list[Setting]
    number: int
    epochs: int | None = None


def _case_weight(spec: TrainSnpNet, is_case: np.ndarray) -> float:
    return float((~is_case).sum() / is_case.sum()) if spec.class_weights else 1


def sampling_shift(data: Data, spec: TrainSnpNet, ratio: str) -> float:
    """Give what undersampling and class weights add to everyone's log-odds."""
    sampled = data["is_case"][in_sample(data, ratio)]
    return float(logit(sampled.mean()) - logit(data["is_case"].mean()) + np.log(_case_weight(spec, sampled)))


def fit_stack(data: Data, task: Stack, check: Callable[[], None]) -> Arrays:
    """Give each setting's ``log_odds`` out of fold and its best ``epochs`` in each fold, or a refit's layers."""
    from cohortrisk.genotypes.snp_net.stacked_network import StackedNetwork, plain_layers
    from cohortrisk.learning.loop import Rows, Schedule, fit

    spec, shared, is_case, folds = task.spec, task.settings[0], data["is_case"], data["folds"]
    published, sampled = spec.protocol == "paper", in_sample(data, shared.ratio)
    inputs = network_inputs(data["calls"], data["entropy"], entropy_sums(data["chromosomes"], shared.entropy))
    # The published protocol uses raw counts. Centred and scaled, they are learned from in far fewer epochs.
    centre = np.zeros(inputs.shape[1]) if published else inputs.mean(axis=0)
    # A variant that nobody in training has a call for is noise there, so it must not count at scoring either.
    scale = np.append(data["informative"], np.ones(inputs.shape[1] - len(data["betas"])))
    scale = scale / (1 if published else np.maximum(inputs.std(axis=0), 0.3))
    weighted = scale * np.append(data["betas"], np.ones(inputs.shape[1] - len(data["betas"])))
    left_out = range(spec.folds) if task.epochs is None else [spec.folds]
    members = [(setting, fold) for setting in task.settings for fold in left_out]
    offsets = np.zeros((len(is_case), spec.folds + 1))
    if "offsets" in data:
        offsets += data["offsets"] + sampling_shift(data, spec, shared.ratio)
    weights = np.where(is_case, _case_weight(spec, is_case[sampled]), 1)
    weights = weights / weights[sampled].mean()

    def rows(inside: bool) -> Rows:
        chosen = [np.flatnonzero(sampled & ((folds == fold) == inside)) for _, fold in members]
        return Rows(chosen, [weights[each] for each in chosen])

    random = np.random.default_rng([spec.seed, 3, task.number])
    scales = np.array([weighted if setting.encoding == "weighted" else scale for setting, _ in members])
    network = StackedNetwork(
        scales, np.eye(spec.folds + 1)[[fold for _, fold in members]], random, from_offset="offsets" in data
    )
    most_epochs = spec.epochs or (1000 if published else 100)
    schedule = Schedule(
        shared.optimiser,
        shared.learning_rate,
        batch=32 if published else 256,
        most_epochs=most_epochs if task.epochs is None else task.epochs,
        patience=10 if published else 6,
        device=spec.device,
    )
    validation = rows(inside=True) if task.epochs is None else None
    fitted = fit(network, [inputs - centre, offsets], is_case, rows(inside=False), validation, schedule, random, check)
    if task.epochs is not None:
        return plain_layers(fitted.states[0], centre) if fitted.states[0] else {}
    log_odds = np.empty((len(task.settings), len(is_case)), np.float32)
    for member, ((_, fold), state) in enumerate(zip(members, fitted.states, strict=True)):
        people = folds == fold
        log_odds[member // spec.folds, people] = (
            run_layers(plain_layers(state, centre), inputs[people]) + offsets[people, fold]
        )
    return {"log_odds": log_odds, "epochs": fitted.epochs.reshape(-1, spec.folds)}


def logistic_line(log_odds: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Give the intercept and slope that make out-of-fold log-odds, or a score on any scale, true log-odds.

    Without signal the slope may come out negative, and it is held just above zero so that no ranking is reversed.
    """
    slope = fit_logistic(log_odds[None], is_case).coefficients[1]
    slope = 1.0 if np.isnan(slope) else max(slope, 0.01)
    intercept = fit_logistic(np.zeros((0, len(is_case))), is_case, offset=slope * log_odds).coefficients[0]
    return np.array([np.nan_to_num(intercept), slope])
