"""What all recipes share: the splitter, the torch loop and the trained model's outputs."""
