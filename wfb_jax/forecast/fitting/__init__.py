"""Fitting a Forecaster: the holdout split, training, the blend and its calibration."""
