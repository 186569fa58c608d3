"""Metrics, calibration and screening yield."""
