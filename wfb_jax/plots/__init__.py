"""Figures of forecasts. Matplotlib is slow to import, so no other library package imports it."""

STILL_SUFFIXES = (".png", ".svg", ".pdf")
