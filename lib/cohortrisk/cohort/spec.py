"""This module has the specifications of the ``impute`` and ``purge`` steps."""

from typing import Annotated, Literal

from pydantic import Field

from cohortrisk.core.options import IsModel, IsPath, OneOrMore
from cohortrisk.core.step_spec import StoreSpec
from cohortrisk.genotypes.options import ReadsGenotypes


class Impute(ReadsGenotypes):
    """Store genotypes or clinical values with the missing ones filled, and a mask of which were."""

    run: Literal["impute"] = "impute"
    models: Annotated[list[str], OneOrMore, IsModel] = Field(
        [], description="Keep only the variants, or the clinical variables, of this model."
    )
    data: Literal["genotypes", "clinical"] | None = Field(
        None, description="What to fill; by default genotypes, unless the store or the model has none."
    )


class Purge(StoreSpec):
    """Delete withdrawn people from the store at `out`, for good."""

    run: Literal["purge"] = "purge"
    remove: Annotated[str, IsPath] = Field(description="A list of the sample ids to delete.")
