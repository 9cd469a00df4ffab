"""The wave memory as a predictor. Its constants were chosen on JAAD's validation windows."""

from typing import ClassVar

import numpy as np
from jaxtyping import ScalarLike

from experiments.paper.models.paper import DEFAULTS, Encoding, Intervals, Predictor, Steps
from wfb_jax.layers import WaveMemory

# A window spans seven mean intervals, so no channel needs to remember for much longer.
DECAY_RANGE = (0.1, 1.5)
# For position, velocity and acceleration. A wave is nearly linear while its phase stays small:
# position should stay in that range, and acceleration is mostly noise.
INPUT_SCALES = (0.15, 0.5, 0.1)
# At a constant learning rate, Adam adds noise to the head's weights. Small inputs attenuate it.
OUTPUT_SCALE = 0.15


class Memory(Predictor):
    """The wave memory, read at the last observation, and a linear head."""

    width: int = 128
    depth: int = 0
    rule: str = DEFAULTS.model.rule
    lam: ScalarLike = DEFAULTS.model.lam
    reduction: str = DEFAULTS.model.reduction
    true_intervals: ClassVar[bool] = True

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        scales = np.repeat(np.array(INPUT_SCALES, np.float32), self.coords)[: x.shape[-1]]
        memory = WaveMemory(
            self.width,
            rule=self.rule,
            lam=self.lam,
            reduction=self.reduction,
            decay_range=DECAY_RANGE,
            name="memory",
        )
        return OUTPUT_SCALE * memory.last(x * scales[None, None], dt)
