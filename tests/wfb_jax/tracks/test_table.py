import numpy as np
import pandas as pd

from wfb_jax.tracks.table import (
    compute_max_gap,
    drop_copied_rows,
    find_lon_lat,
    from_table,
    normalize_tracks,
)


def normalize_rows(rows, coords=("x", "y")):
    table = pd.DataFrame(rows, columns=["id", "t", *coords])
    pos = table[list(coords)].to_numpy(float)
    return normalize_tracks(None, table["id"], table["t"].to_numpy(float), pos, coords)


def test_each_kind_of_irregular_row_is_treated_and_counted():
    rows = [("b", 0, 7, 7), ("a", 1, 2, 0), ("a", 1, 2, 0), ("a", 1, 4, 2), ("a", 0, 0, 0)]
    empty = [(None, 0, 0, 0), ("a", np.nan, 0, 0), ("c", 0, np.inf, 0)]
    tracks, counts = normalize_rows(rows + empty)
    assert list(tracks.agent_id) == ["a", "b"]
    assert tracks.t.tolist() == [0, 1, 0]
    assert tracks.pos.tolist() == [[0, 0], [3, 1], [7, 7]]  # the repeat has no weight
    assert list(counts.values()) == [3, 1, 1, 1]


def test_row_order_does_not_change_the_result():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(0, 4, (200, 2)), rng.normal(size=(200, 2))])
    assert (
        normalize_rows(rows)[0]
        .to_frame()
        .equals(normalize_rows(rng.permutation(rows))[0].to_frame())
    )


def test_longitudes_average_across_the_date_line():
    tracks, _ = normalize_rows([("a", 0, 179, 0), ("a", 0, -177, 2)], ("lon", "lat"))
    assert (tracks.pos[0] % 360).tolist() == [181, 1]


def test_a_track_is_a_source_and_an_id():
    columns = {"source": list("ppqq"), "agent_id": "007", "t": [0.0, 1, 5, 8], "z": [1.0, 2, 3, 4]}
    tracks = from_table(pd.DataFrame(columns))
    pd.testing.assert_frame_equal(tracks.to_frame(), pd.DataFrame(columns))
    assert tracks.bounds.tolist() == [0, 2, 4]
    assert tracks.compute_intervals().tolist() == [1, 3]
    late = tracks.select(tracks.t > 2)
    assert (list(late.source), late.track.tolist()) == (["q"], [0, 0])


def test_lon_lat_and_longest_gap():
    assert find_lon_lat(["Latitude", "alt", "lng"]) == (2, 0)
    assert find_lon_lat(["x", "lat"]) is None
    assert compute_max_gap(np.array([2.0] * 9 + [1e6])) == 60
    assert compute_max_gap(np.array([])) == np.inf


def test_extras_stay_with_their_rows_in_any_order():
    t, ids = np.array([1.0, 0, 1]), pd.Series(["a"] * 3)
    extras = {"speed": np.array([np.nan, 2, 3]), "class": np.array(["bus", None, "car"], object)}
    for order in ([0, 1, 2], [2, 1, 0]):
        shuffled = {name: values[order] for name, values in extras.items()}
        tracks = normalize_tracks(None, ids, t[order], t[order, None], ["x"], shuffled)[0]
        assert tracks.extras["class"].tolist() == [None, "car"]
        assert tracks.select(tracks.t > 0).to_frame().iloc[0, 3:].tolist() == [1, 3, "car"]


def test_copied_rows_are_dropped_whatever_their_source_and_id():
    original = pd.DataFrame({"source": "p", "agent_id": 1, "t": np.arange(9.0), "x": range(9)})
    others = [
        original[1:].assign(source="a"),
        original.assign(agent_id=2),
        original.assign(source="q", x=4),  # meets the original in one row
        original.assign(source="r", t=original["t"] + 6, x=original["x"] + 6),  # overlaps in three
    ]
    kept = drop_copied_rows(from_table(pd.concat([original, *others]))).to_frame()
    sizes = kept.groupby(["source", "agent_id"]).size().to_dict()
    assert sizes == {("p", 1): 9, ("q", 1): 9, ("r", 1): 6}
