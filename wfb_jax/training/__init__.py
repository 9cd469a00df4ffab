"""The trainer. `step.train_epoch` trains one run for one epoch; `loop` drives many runs.

This module imports nothing, so that inference can use `batches` without loading Optax.
"""
