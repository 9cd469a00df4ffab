"""Forecasts of irregularly sampled series, with the wave Kalman filter."""
