"""Backtests, and their summaries."""
