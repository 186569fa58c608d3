"""This module has what the ``snp-net`` recipe knows of its panel besides the variants: its score and its DQ tags."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.core.model_loading import named_model
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.training_panel import PanelSource
from cohortrisk.genotypes.snp_net.grid import grid
from cohortrisk.genotypes.snp_net.panel_score import PanelScore
from cohortrisk.genotypes.snp_net.spec import TrainSnpNet


@dataclass(frozen=True)
class NetworkPanel:
    """Entropy is measured against the frequencies in ``reference``, or the training set's where those are NaN."""

    panel: Panel
    chromosomes: np.ndarray
    reference: np.ndarray
    tags: np.ndarray
    key_tags: np.ndarray
    encoding_betas: np.ndarray
    score: PanelScore | None
    score_name: str
    is_offset: bool

    @staticmethod
    def of(
        spec: TrainSnpNet, panel: Panel, source: PanelSource | None, chromosomes: np.ndarray, reference: np.ndarray
    ) -> "NetworkPanel":
        name, tags = spec.panel or "", np.zeros(0, np.int64)
        betas, model = (source.betas, source.haplotype_score) if source else (None, None)
        weighted = any(setting.encoding == "weighted" for settings in grid(spec) for setting in settings)
        if betas is None and (weighted or spec.offset == "score"):
            raise InputError(
                f"{name}: gives no weights, which the weighted encoding and an offset need. "
                "Give a scoring file as --panel, or pass --encoding count."
            )
        key_tags, encoding = tags, np.ones(len(panel)) if betas is None else betas.copy()
        score = None if betas is None else PanelScore(betas, np.zeros((1, 1)))
        if model:
            tags, key_tags, linear = model.tag_rows, model.tag_rows[model.key_tags], encoding.copy()
            linear[tags] = 0
            score = PanelScore(linear, model.pair_values)
            # The protocol "paper" weighs the DQ tags by their printed, mis-sorted betas.
            if spec.protocol == "paper" and "printed_beta" in model.tags:
                encoding[tags] = model.tags["printed_beta"]
        is_offset = spec.offset == "score" or (spec.offset == "auto" and score is not None and spec.protocol != "paper")
        score_name = name if named_model(name) else f"{Path(name).name.split('.')[0]}-score"
        return NetworkPanel(panel, chromosomes, reference, tags, key_tags, encoding, score, score_name, is_offset)
