"""The pretrained network: pure functions of its parameters and of windows of single tracks.

Every array has the batch as its last axis, along which the CPU vectorises, and planar vectors have
their two components on the first. No operation mixes the windows of a batch.

The functions run on JAX arrays for training and export, and on NumPy arrays for forecasts, which
then need no compilation and no padding.
"""
