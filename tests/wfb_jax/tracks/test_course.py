import numpy as np
import pandas as pd
import pytest

from wfb_jax.tracks.course import infer_course_offset
from wfb_jax.tracks.table import from_table


@pytest.mark.parametrize("coords", [("lon", "lat"), ("x", "y")])
@pytest.mark.parametrize("course", [-90.0, -139.6])
def test_a_negative_course_is_decoded_to_agree_with_westward_motion(coords, course):
    t = np.arange(6.0)
    tracks = from_table(pd.DataFrame({"agent_id": 1, "t": t, coords[0]: -t / 100, coords[1]: 40.0}))
    assert course + infer_course_offset(tracks, np.full(6, course)) == pytest.approx(270)
    assert infer_course_offset(tracks, np.full(6, 270.0)) == 360
