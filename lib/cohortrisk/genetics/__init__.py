"""Matching, imputation, entropy and the scoring kernels."""
