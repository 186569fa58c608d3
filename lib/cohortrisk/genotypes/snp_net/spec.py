"""This module has the specification of the ``train snp-net`` step."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from cohortrisk.core.options import IsModel, OneOrMore
from cohortrisk.core.step_spec import Chance, Count
from cohortrisk.genotypes.spec import TrainsOnGenotypes
from cohortrisk.learning.spec import Folds, TestShare, UsesTorch


def _as_ratio(value: object) -> str:
    """Spell a ratio as text, since YAML reads 1:3 as a number in base 60."""
    return f"1:{value % 60}" if isinstance(value, int) else str(value).lower()


Ratio = Annotated[Literal["1:1", "1:2", "1:3", "none"], BeforeValidator(_as_ratio)]
Encoding = Literal["count", "weighted"]
Entropy = Literal["none", "global", "chromosome", "both"]


class TrainSnpNet(UsesTorch, TrainsOnGenotypes):
    """A neural network on a panel of SNPs. Give a setting several times to choose among them by cross-validation."""

    recipe: Literal["snp-net"] = "snp-net"
    panel: Annotated[str | None, IsModel] = Field(
        "t1d-grs2", description="The variants: a built-in score's, a scoring file's, or a list of ids."
    )
    protocol: Literal["default", "paper"] = Field(
        "default",
        description="paper searches the whole grid of 'Enhancing Type 1 Diabetes Polygenic Risk Prediction', "
        "with no offset, and writes its Tables 1 to 3.",
    )
    offset: Literal["auto", "score", "none"] = Field(
        "auto", description="score starts from the panel's own score; auto does so without --protocol paper."
    )
    ratios: Annotated[list[Ratio], OneOrMore] = Field(
        [], description="Undersample controls to 1:1, 1:2 or 1:3; or none."
    )
    encodings: Annotated[list[Encoding], OneOrMore] = Field([], description="count; or weighted, times each beta.")
    entropy: Annotated[list[Entropy], OneOrMore] = Field(
        [], description="Entropy inputs: none, global, chromosome or both."
    )
    optimisers: Annotated[list[Literal["sgd", "adam"]], OneOrMore] = Field([], description="sgd or adam.")
    learning_rates: Annotated[list[Annotated[float, Field(gt=0, le=1)]], OneOrMore] = Field([], description="A rate.")
    class_weights: bool = Field(False, description="Weigh cases so that they count as much as the controls.")
    epochs: Count | None = Field(None, description="The most passes over the data.  [default: 100; paper: 1000]")
    folds: Folds = 5
    test_share: TestShare = 0.2
    prevalence: Chance = Field(0.1, description="For the PPV and NPV of the report.")
    keep_input: bool = Field(False, description="Write the genotypes that the network saw, as training_input.tsv.")
