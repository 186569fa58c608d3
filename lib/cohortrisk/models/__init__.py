"""One module for each kind of model, behind one protocol."""
