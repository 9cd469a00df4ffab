"""The sizes and components of a fitted Forecaster's networks."""

import dataclasses
import numbers
from typing import Any

from wfb_jax.errors import WfbError, check_choice

ENCODERS = ("wave", "relu", "gru")
SPATIAL_ENCODINGS = ("wave", "relu", "raw")
INTERVAL_CONDITIONS = ("real", "shuffled_phase", "shuffled")
GRU_CHANNEL_FACTOR = 3.5  # gives the GRU encoder as many parameters as the wave encoder
_INTEGER_RANGES = {
    "channels": (1, 1024),
    "width": (1, 8192),
    "neighbours": (0, 256),
    "spatial_channels": (1, 4096),
    "steps": (1, 10**8),
}


@dataclasses.dataclass(frozen=True)
class Design:
    """What `fit` builds its networks from. Only ablations need other values.

    Attributes:
      encoder: the layer that reads the history: "wave", "relu" or "gru".
      channels, width: the sizes of the encoder and of the three hidden layers.
      dropout: the rate after the first hidden layer; by default 0.1, and 0 in a scene of lanes.
      neighbours: how many other agents to attend to.
      place: also train the route network, which reads the position.
      augment: mirror, scale and add noise to training windows.
      intervals: a control that permutes Δt within windows, in the phase or everywhere.
      steps: the number of training steps; by default, from the amount of data.
      spatial_encoding: how the route network encodes position: "wave", or the controls "relu"
        (as many ReLU features) and "raw" (the coordinates alone).
      spatial_channels: the number of spatial waves. Each gives its cosine and its sine.
    """

    encoder: str = "wave"
    channels: int = 16
    width: int = 128
    dropout: float | None = None
    neighbours: int = 8
    place: bool = True
    augment: bool = True
    intervals: str = "real"
    steps: int | None = None
    spatial_encoding: str = "wave"
    spatial_channels: int = 64

    def __post_init__(self) -> None:
        check_choice("encoder", self.encoder, ENCODERS)
        check_choice("intervals", self.intervals, INTERVAL_CONDITIONS)
        check_choice("spatial_encoding", self.spatial_encoding, SPATIAL_ENCODINGS)
        for name, (low, high) in _INTEGER_RANGES.items():
            value = getattr(self, name)
            is_valid = isinstance(value, numbers.Integral) and low <= int(value) <= high
            if not (is_valid or (name == "steps" and value is None)):
                raise WfbError(f"`{name}` must be an integer in [{low}, {high}], got {value!r}.")
        is_rate = isinstance(self.dropout, numbers.Real) and 0 <= self.dropout < 1
        if not (is_rate or self.dropout is None):
            raise WfbError(f"`dropout` must be in [0, 1), got {self.dropout!r}.")


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """Everything that is fixed at compilation. Both networks of a fit share one program.

    Attributes:
      mode_count: the number of possible futures beside the point forecast; 1 for none.
      follows_lanes: the scene consists of lanes, where position decides more than the history. The
        networks then have no history encoder, and forecast in the scene's unit of length.
    """

    design: Design
    mode_count: int
    follows_lanes: bool

    def is_mirrored(self, uses_position: Any) -> Any:
        """Whether a network trains on mirror images too, and averages a window with its own.

        Only a route network on lanes does not. `uses_position` may be traced.
        """
        return self.design.augment & (self.follows_lanes * uses_position == 0)

    @property
    def spatial_encoding(self) -> str:
        return self.design.spatial_encoding if self.design.place else "raw"

    @property
    def encoder_channels(self) -> int:
        factor = GRU_CHANNEL_FACTOR if self.design.encoder == "gru" else 1
        return int(self.design.channels * factor)
