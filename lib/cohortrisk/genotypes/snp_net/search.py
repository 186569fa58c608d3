"""This module fits a SNP network to a training set: the offset, the grid search, the refit and the calibration."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.shared_arrays import SharedArrays, run_tasks, share_arrays
from cohortrisk.evaluation.discrimination import auc_of
from cohortrisk.genotypes.models.entropy import entropy_values
from cohortrisk.genotypes.snp_net import fits as snp_net
from cohortrisk.genotypes.snp_net.grid import Setting, grid
from cohortrisk.genotypes.snp_net.missing_draws import MISSING, Frequencies
from cohortrisk.genotypes.snp_net.panel import NetworkPanel
from cohortrisk.genotypes.snp_net.panel_score import PanelScore
from cohortrisk.genotypes.snp_net.spec import TrainSnpNet
from cohortrisk.learning.folds import assign_folds

_DRAWS = 16


@dataclass(frozen=True)
class Searched:
    """``drawn`` is what the networks were given, and ``table`` has a row for each setting."""

    weights: dict[str, np.ndarray]
    setting: Setting
    table: pd.DataFrame
    drawn: np.ndarray


def _offset(
    spec: TrainSnpNet, executor: Executor, data: SharedArrays, score: PanelScore, frequencies: Frequencies
) -> PanelScore:
    """Add the folds' offsets to the shared arrays, and give that of the refit."""
    scores = score.of(data["calls"], frequencies)[0]
    fits = run_tasks(executor, "fitting offsets", snp_net.fit_offset, data.save(score=scores), range(spec.folds + 1))
    lines = snp_net.choose_offsets(fits)
    data.save(offsets=lines[:, 0] + scores[:, None] * lines[:, 1] + data["calls"] @ lines[:, 2:].T)
    intercept, slope, *added = lines[-1]
    return PanelScore(slope * score.betas + added, slope * score.pair_values + intercept)


def search(
    spec: TrainSnpNet,
    executor: Executor,
    panel: NetworkPanel,
    calls: np.ndarray,
    is_case: np.ndarray,
    families: np.ndarray | None,
) -> Searched:
    random = np.random.default_rng([spec.seed, 2])
    frequencies = Frequencies.of(calls, panel.tags, panel.panel.frequencies)
    folds, drawn = assign_folds(is_case, families, spec.folds, [spec.seed, 1]), frequencies.drawn(calls, random)
    entropy = entropy_values(
        np.where(np.isnan(panel.reference), frequencies.alleles, panel.reference.clip(1e-6, 1 - 1e-6))
    )
    data = share_arrays(
        executor,
        calls=drawn,
        is_case=is_case,
        folds=folds,
        undersampling=snp_net.undersampling_ranks(is_case, folds, random),
        informative=(calls != MISSING).any(axis=0),
        betas=panel.encoding_betas,
        entropy=entropy,
        chromosomes=panel.chromosomes,
    )
    offset = PanelScore(np.zeros(len(entropy)), np.zeros((len(panel.tags) + 1,) * 2))
    if panel.is_offset and panel.score:
        offset = _offset(spec, executor, data, panel.score, frequencies)

    stacks = [snp_net.Stack(spec, settings, number) for number, settings in enumerate(grid(spec))]
    results = run_tasks(executor, "cross-validating", snp_net.fit_stack, data, stacks, holds_gil=True)
    settings = [setting for stack in stacks for setting in stack.settings]
    log_odds, epochs = (np.concatenate([result[name] for result in results]) for name in ("log_odds", "epochs"))
    aucs = np.array([[auc_of(row[folds == k], is_case[folds == k]) for k in range(spec.folds)] for row in log_odds])
    table = pd.DataFrame(map(asdict, settings)).assign(
        cv_auc=aucs.mean(axis=1), cv_auc_sd=aucs.std(axis=1, ddof=1), epochs=np.median(epochs, axis=1).astype(int)
    )
    best = int(table["cv_auc"].argmax())
    setting = settings[best]
    refit = snp_net.Stack(spec, [setting], len(stacks), int(table["epochs"][best]))
    (layers,) = run_tasks(executor, "refitting", snp_net.fit_stack, data, [refit])
    if not layers:
        raise InputError(
            f"The refit diverged at a learning rate of {setting.learning_rate}. Give a lower --learning-rate."
        )
    shift = snp_net.sampling_shift(data, spec, setting.ratio) if panel.is_offset else 0
    weights = layers | {
        "frequencies": frequencies.alleles,
        "tags": panel.tags,
        "key_tags": panel.key_tags,
        "draws": frequencies.fixed_draws(_DRAWS, random),
        "offset_betas": offset.betas,
        "offset_pairs": offset.pair_values + shift,
        "entropy": entropy,
        "entropy_sums": snp_net.entropy_sums(panel.chromosomes, setting.entropy),
        "calibration": snp_net.logistic_line(log_odds[best].astype(np.float64), is_case),
    }
    return Searched(weights, setting, table, drawn)
