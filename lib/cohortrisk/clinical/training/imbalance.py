"""This module holds the five methods that make rare cases count in training."""

from dataclasses import dataclass, replace

import numpy as np

from cohortrisk.core.errors import InputError

# The sampler has evened the classes already, so their ratio would correct twice.
WEIGHT_WITH_SAMPLER = 1.7
_NEIGHBOURS = 5


@dataclass(frozen=True)
class Examples:
    """``Examples`` are what a method learns from: ``clinical`` inputs and centred ``snps``, with a row for each person.

    ``training`` and ``validation`` are rows. ``coded`` are the clinical columns that hold categories.
    """

    clinical: np.ndarray
    snps: np.ndarray | None
    is_case: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    coded: list[int]

    @property
    def together(self) -> np.ndarray:
        return self.clinical if self.snps is None else np.hstack([self.clinical, self.snps])

    @property
    def controls_per_case(self) -> float:
        cases = int(self.is_case[self.training].sum())
        return (len(self.training) - cases) / cases


@dataclass(frozen=True)
class Balanced:
    """``case_weight`` is BCEWithLogitsLoss's ``pos_weight``, and ``chances`` are WeightedRandomSampler's weights."""

    examples: Examples
    case_weight: float = 1
    chances: np.ndarray | None = None

    @property
    def odds(self) -> float:
        """Give the odds of a case against a control, as the loss sees them."""
        return self.case_weight / (self.examples.controls_per_case if self.chances is None else 1)


def _with_made_up_cases(examples: Examples, random: np.random.Generator) -> Examples:
    from imblearn.over_sampling import SMOTE, SMOTENC

    real, is_case = examples.together[examples.training], examples.is_case[examples.training]
    fewest = int(np.bincount(is_case).min())
    if fewest < 2 or len(examples.coded) == real.shape[1]:
        raise InputError("smote-nc: needs two cases in the training part, and a measured feature. Choose another way.")
    options = {"k_neighbors": min(_NEIGHBOURS, fewest - 1), "random_state": int(random.integers(1 << 31))}
    sampler = SMOTENC(examples.coded, **options) if examples.coded else SMOTE(**options)
    made, made_is_case = (array[len(real) :] for array in sampler.fit_resample(real, is_case))
    width = examples.clinical.shape[1]
    return replace(
        examples,
        clinical=np.vstack([examples.clinical, made[:, :width]]),
        snps=None if examples.snps is None else np.vstack([examples.snps, made[:, width:]]),
        is_case=np.append(examples.is_case, made_is_case),
        training=np.append(examples.training, len(examples.is_case) + np.arange(len(made))),
    )


def balance(examples: Examples, imbalance_method: str, random: np.random.Generator) -> Balanced:
    """Apply an imbalance method. Only the training rows are drawn from or added to."""
    if imbalance_method == "smote-nc":
        return Balanced(_with_made_up_cases(examples, random))
    is_case = examples.is_case[examples.training]
    # Each person is drawn in inverse proportion to the size of their class.
    chances = (len(is_case) / np.bincount(is_case))[is_case.astype(int)]
    return {
        "plain": Balanced(examples),
        "weighted-loss": Balanced(examples, examples.controls_per_case),
        "weighted-sampler": Balanced(examples, chances=chances),
        "both": Balanced(examples, WEIGHT_WITH_SAMPLER, chances),
    }[imbalance_method]
