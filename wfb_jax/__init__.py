"""Wave Function Backpropagation (arXiv 2609.00503) in JAX, and a forecaster built on it."""

import importlib.metadata

import lazy_loader

if importlib.metadata.version("jaxlib") == "0.10.2":
    raise ImportError(
        "jaxlib 0.10.2 computes wrong numbers on the CPU (jax issue 39103). "
        "Run: pip install 'jax!=0.10.2' 'jaxlib!=0.10.2'"
    )

# The names in __init__.pyi load on first use, so that `wfb --help` never waits for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
