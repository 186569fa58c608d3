"""What the recipes of `train` share: people, panels, and the model folder."""
