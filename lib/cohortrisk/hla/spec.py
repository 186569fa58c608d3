"""This module specifies the steps for HLA types."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from cohortrisk.core.options import IsModel, IsPath, OneOrMore, SampleOptions, Share, Spec
from cohortrisk.core.step_spec import Import, StepSpec
from cohortrisk.learning.spec import Folds, TestShare, Train
from cohortrisk.simulation.spec import SimulateStudy

LOCI = ("DRB1", "DRB345", "DQA1", "DQB1", "DPA1", "DPB1")


def _gene_weight(text: str) -> str:
    gene, _, weight = text.partition("=")
    try:
        if gene.strip().upper() in LOCI and 0 <= float(weight) < math.inf:
            return f"{gene.strip().upper()}={float(weight)}"
    except ValueError:
        pass
    raise ValueError(f"give one of {', '.join(LOCI)} and a weight of 0 or more, as in DRB1=2")


class WeighsGenes(Spec):
    gene_weights: Annotated[list[Annotated[str, AfterValidator(_gene_weight)]], OneOrMore] = Field(
        [], description="A gene's weight in the similarity, as in DRB1=2; 0 leaves it out."
    )
    min_coverage: Share = Field(0.75, description="The share of the genes' weight that a person must have typed.")

    @property
    def stated_weights(self) -> dict[str, float]:
        return {text.split("=")[0]: float(text.split("=")[1]) for text in self.gene_weights}


class HlaFileOptions(Spec):
    id_column: str | None = Field(None, description="The column that holds ids, if it is not sample_id.")
    number_rows: bool = Field(False, description="The table has no ids: number its people from 1.")
    ukb_header: Annotated[str | None, IsPath] = Field(
        None, description="UK Biobank's ukb_hla_v2.txt, which names the dosages of field 22182."
    )


class ImportHla(HlaFileOptions, Import):
    """Import HLA types into a cohort store."""

    run: Literal["import"] = "import"
    kind: Literal["hla"] = "hla"
    names_are: Literal["alleles", "groups"] | None = Field(
        None, description="groups: names stand for their G or P groups, as when only exon 2 was typed."
    )


class SimulateHla(SimulateStudy):
    """Make up class II HLA types from haplotypes, with type 1 diabetes and autoantibodies."""

    run: Literal["simulate"] = "simulate"
    kind: Literal["hla"] = "hla"
    haplotypes: Annotated[str | None, IsPath] = Field(
        None, description="A table with a column for each locus and a frequency; by default, common European ones."
    )
    allele_effects: float = Field(1, ge=0, le=3, description="Multiplies the alleles' effects; 0 removes them.")
    dr3_dq8: float = Field(1, ge=-5, le=5, description="The further log-odds of carrying both DR3 and DQ8.")


class Similarity(WeighsGenes, SampleOptions, StepSpec):
    """Store each person's HLA similarity to a model's exemplars."""

    run: Literal["similarity"] = "similarity"
    inputs: Annotated[list[str], OneOrMore, IsPath] = Field(min_length=1, description="A store with HLA types.")
    model: Annotated[str, IsModel] = Field("t1d-hla-oor", description="Whose exemplars and gene weights to use.")


class TrainHlaOor(WeighsGenes, Train):
    """Object-oriented regression on class II HLA types."""

    recipe: Literal["hla-oor"] = "hla-oor"
    test_share: TestShare = 0.3
    folds: Folds = 5
    candidates: int = Field(
        1_000, ge=1, le=5_000, description="The most profiles to try as exemplars, commonest first."
    )
    correlation: Share = Field(0.95, description="Of two exemplars that correlate above this, the weaker is dropped.")
    significance: Share = Field(0.05, description="An exemplar whose own p value is above this is dropped.")
    markers: Annotated[list[str], OneOrMore] = Field(
        [], description="A yes/no column, such as an autoantibody, to relate to the cases' scores."
    )
