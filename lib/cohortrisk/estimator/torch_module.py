"""This module scores with a torch module."""

import copy
import json
from typing import Any

import numpy as np
import torch

from cohortrisk.core.errors import InputError
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.estimator.predictor import Frozen, Predict, first_line
from cohortrisk.estimator.torch_program import BATCH, Runner, trace

_FILE = "program.json"
# float32 rounds far less than this share of the largest score.
_AGREEMENT = 1e-3


def _own_scores(name: str, module: torch.nn.Module, example: torch.Tensor) -> np.ndarray:
    try:
        output = module(example.clone())
    except Exception as error:
        raise InputError(
            f"{name}: fails on a tensor of {len(example):,} people and {example.shape[1]:,} inputs "
            f"({first_line(error)}). List each of its inputs once, as a variant or a variable."
        ) from error
    if not isinstance(output, torch.Tensor) or output.shape not in ((BATCH,), (BATCH, 1)):
        what = f"the shape {tuple(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise InputError(
            f"{name}: gives {what} for {BATCH} people, so it is unclear what the score is. "
            "Wrap it in a module that gives one number for each person, such as output.softmax(1)[:, 1]."
        )
    return output.double().numpy(force=True).ravel()


@torch.no_grad()
def freeze(name: str, fitted: Any, variants: int, variables: int) -> Frozen:
    # 0 and 1 are valid as copies of an allele, and as the codes of any clinical variable.
    people = np.random.default_rng(0).integers(2, size=(BATCH, variants + variables)).astype(np.float64)
    try:
        module = copy.deepcopy(fitted).cpu().eval()
        dtype = next((each.dtype for each in module.state_dict().values() if each.is_floating_point()), torch.float32)
        example = torch.tensor(people, dtype=dtype)
        own = _own_scores(name, module, example)
        program, weights = trace(module, example)
        content = json.dumps(program, indent=1).encode()
        # The people are in other batches this time, which shows a score that depends on the others or on chance.
        runner = Runner(name, json.loads(content), weights)
        ours = np.concatenate([runner(people[:1]), runner(people[1:])])
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name}: cannot be saved with torch.export ({first_line(error)}). "
            "Give a module whose forward method uses only tensor operations, and does not branch on their values."
        ) from error
    if not np.allclose(ours, own, 0, _AGREEMENT * np.abs(own[np.isfinite(own)]).max(initial=0), equal_nan=True):
        raise InputError(
            f"{name}: gives a person another score when it runs again in float64, with other people in the batch. "
            "In eval mode it must use no dropout, no statistics of the batch and no half precision."
        )
    title = f"A torch module, {type(fitted).__name__}"
    return Frozen(title, "The module's output. It is not a risk.", {_FILE: content}, weights)


def load(folder: ModelFolder) -> Predict:
    return Runner(str(folder.path), json.loads(folder.attachments[_FILE]), folder.weights)
