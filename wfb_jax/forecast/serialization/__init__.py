"""The stored format of a Forecaster, and the migrations of earlier formats."""
