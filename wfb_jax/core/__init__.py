"""The mathematics, as pure functions in plain JAX. This is the reference implementation."""
