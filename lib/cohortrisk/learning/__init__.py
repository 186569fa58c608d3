"""This package holds what all recipes share: the splitter, the torch loop and the model folder."""
