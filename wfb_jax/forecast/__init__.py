"""The Forecaster. docs/architecture.md follows one forecast through these modules."""
