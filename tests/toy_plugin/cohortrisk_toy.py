"""This plugin adds a kind of model that scores each person by their largest weighted dosage."""

import numpy as np

import cohortrisk


class LargestEffect(cohortrisk.FolderModel):
    def score(self, people, options):
        missing = np.isnan(people.copies)
        copies = np.where(missing, 2 * people.frequencies, people.copies)
        scores = (copies * self.weights["effects"]).max(axis=1)
        return cohortrisk.Verdict(missing.mean(axis=1), options.min_coverage).columns({"": scores})


def save(path, variants):
    """Write a model folder from a frame with the columns of a scoring file."""
    card = cohortrisk.ModelCard(
        kind="largest-effect",
        title="The largest effect",
        output="The largest weighted dosage. It is not a risk.",
        trained_on="Nobody.",
        limits="It is a toy.",
    )
    weights = {"effects": variants["effect_weight"].to_numpy()}
    cohortrisk.ModelFolder(
        path, card, weights, {"variants.tsv": variants.to_csv(sep="\t", index=False).encode()}
    ).save()


PLUGIN = cohortrisk.Plugin(model_kinds={"largest-effect": LargestEffect})
