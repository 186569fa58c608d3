"""This package scores with other people's fitted models: scikit-learn estimators and torch modules."""
