import concurrent.futures
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import wfb_jax as wfb
from wfb_jax.forecast.stream_buffer import RING_SIZE

XY = ["x", "y"]
WRONG_TIME = 3e7
pytestmark = pytest.mark.filterwarnings("ignore:.*left out:UserWarning")


def make_messages(rows, rng):
    """Returns the rows, with missing, late, repeated, conflicting, wild and wrongly timed ones."""
    rows = rows.sample(frac=0.9, random_state=rng.integers(99))
    rows = rows.assign(y=rows["y"] + 500 * (np.arange(len(rows)) < 6), arrival=rows["t"])
    conflicting = rows.tail(9).assign(x=lambda d: d["x"] + 0.1)
    invalid = [rows.head(2).assign(x=np.nan), rows.tail(2).assign(x=-999.0, y=-999.0)]
    mistimed = rows.iloc[30:34].assign(t=[WRONG_TIME, 2 * WRONG_TIME, -WRONG_TIME, np.nan])
    rows = pd.concat([rows, rows.head(20), conflicting, conflicting.head(3), *invalid, mistimed])
    delays = rng.exponential(2, len(rows)) * (rng.random(len(rows)) < rng.uniform(0, 0.2))
    rows = rows.iloc[np.argsort(rows["arrival"] + delays, kind="stable")].drop(columns="arrival")
    bounds = [0, *np.sort(rng.integers(0, len(rows), 40)), len(rows)]
    return rows, [rows.iloc[start:end] for start, end in itertools.pairwise(bounds)]


def send_rows(stream, rows):
    stream.update(rows["t"].to_numpy(), rows["agent_id"], rows[XY].to_numpy())


def assert_forecasts_match(actual, expected):
    assert actual.ids.tolist() == expected["agent_id"].tolist() != []
    assert actual.notes.tolist() == expected["note"].tolist()
    np.testing.assert_allclose(actual.last_seen, expected["last_seen"])
    np.testing.assert_allclose(actual.positions, expected[XY], rtol=1e-4, atol=2e-3)
    np.testing.assert_allclose(actual.radius, expected["radius_90"], rtol=1e-3)


@pytest.fixture
def stream(pretrained):
    """Agents 3 and 7 have been seen at the times 0 to 19."""
    stream = pretrained.stream()
    for t in range(20):
        stream.update(t, [7, 3], [[t, 1], [1, 2 * t]])
    return stream


@settings(
    max_examples=6,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    phases=[Phase.generate],  # a smaller seed is no simpler example
)
@given(seed=st.integers(0, 999), offset=st.floats(-3, 4))
@pytest.mark.slow
def test_the_stream_equals_predict_on_the_same_rows(any_model, tracks, seed, offset):
    rng = np.random.default_rng(seed)
    end_time = rng.uniform(20, 40)
    scene = tracks[(tracks["source"] == "scene_00") & (tracks["t"] < end_time)]
    rows, messages = make_messages(scene.drop(columns="source"), rng)
    stream, at = any_model.stream(scene="new"), end_time + offset
    for message in messages:
        send_rows(stream, message)
    expected = any_model.predict(rows, level=90, at=at, scene="new")
    assert_forecasts_match(stream.predict(at=at, level=90), expected)


@pytest.mark.parametrize(("late_row_count", "update_size"), [(0, 100), (0, 5000), (5, 5000)])
def test_the_stream_equals_predict_after_its_buffer_wraps_around(
    pretrained, late_row_count, update_size
):
    count, rng = 2 * RING_SIZE + 100, np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(count, 2)).cumsum(axis=0), columns=XY)
    rows, stream = rows.assign(agent_id="a", t=np.arange(float(count))), pretrained.stream()
    late_rows = rows.iloc[count - 300 :].sample(late_row_count, random_state=0)
    for start in range(0, count, update_size):
        send_rows(stream, rows.drop(late_rows.index).iloc[start : start + update_size])
    send_rows(stream, late_rows)
    for at in (count + 100, count - 30):
        assert_forecasts_match(stream.predict(at, 90), pretrained.predict(rows, level=90, at=at))


def test_agents_appear_are_extrapolated_and_are_forgotten(stream):
    stream.update(22, [], [])
    forecast = stream.predict()
    assert forecast.ids.tolist() == [3, 7] and forecast.radius is None
    np.testing.assert_allclose(forecast.positions, [[1, 44], [22, 1]], atol=0.3)
    stream.forget([3, 99])
    assert stream.predict(level=[50, 90]).radius.shape == (1, 2)
    stream.update(100, [], np.empty((0, 2)))
    assert stream.predict().ids.size == 0


@pytest.mark.parametrize(("options", "width"), [({}, 2), ({"boxes": True}, 4)])
@pytest.mark.parametrize("at", [None, 5.0, "2024-01-01"])
def test_a_stream_without_rows_gives_an_empty_forecast(pretrained, options, width, at):
    forecast = pretrained.stream(**options).predict(at, level=90)
    assert forecast.positions.shape == (0, width) and forecast.radius.shape == (0,)


@pytest.mark.parametrize("agent_id", [7, 99])
def test_a_message_with_a_date_far_ahead_harms_no_forecast(stream, agent_id):
    expected = stream.predict(level=90)
    stream.update(WRONG_TIME, [agent_id], [[20, 1]])
    for actual_values, expected_values in zip(stream.predict(level=90), expected, strict=True):
        assert actual_values.tolist() == expected_values.tolist()


def test_a_single_agent_recovers_from_its_own_wrong_date(stream):
    stream.forget(3)
    stream.update(WRONG_TIME, [7], [[20, 1]])
    stream.update(21, [7], [[21, 1]])
    assert stream.predict().last_seen.tolist() == [21]


def test_a_device_whose_clock_stays_far_ahead_hides_no_other_agent(stream):
    for t in range(20, 30):
        stream.update(t, [7, 3], [[t, 1], [1, 2 * t]])
        stream.update(WRONG_TIME + t, [99], [[t, t]])
        assert stream.predict().last_seen.tolist() == [t, t]


def test_wrong_dates_from_many_new_ids_erase_no_history(stream):
    expected = stream.predict(at=25)
    for index in range(300):
        stream.update(WRONG_TIME + index, [1000 + index], [[5, 5]])
    np.testing.assert_allclose(stream.predict(at=25).positions, expected.positions)
    assert stream.predict().ids.tolist() == [3, 7]


def test_the_current_time_follows_a_feed_that_resumes_after_a_pause(stream):
    for t in range(5000, 5003):
        stream.update(t, [8], [[t, 1]])
    assert stream.predict().ids.tolist() == [8]


def test_a_late_message_does_not_move_the_current_time_back(stream):
    stream.update(21, [], [])
    stream.update(2.5, [7], [[2.5, 1]])
    stream.update(-500, [99], [[1, 1]])
    np.testing.assert_allclose(stream.predict().positions, [[1, 42], [21, 1]], atol=0.3)


@pytest.mark.parametrize("missing", [(-999, -999), (0, 0), (181, 91), (np.nan, 60)])
def test_dates_degrees_and_sentinels_are_read_as_in_a_file(pretrained, missing):
    times = pd.date_range("2024-01-01 10:00", periods=10, freq="min", tz="Europe/Oslo")
    rows = pd.DataFrame(
        {"agent_id": "ship", "t": times, "lon": 179.99 + np.r_[:10] / 500, "lat": 60.0}
    )
    rows.loc[9, ["lon", "lat"]] = missing
    stream = pretrained.stream(coord_cols=("lon", "lat"))
    for row in rows.itertuples():
        stream.update(row.t, [row.agent_id, np.nan], [[row.lon, row.lat], [5, 5]])
    at = "2024-01-01 10:15"  # in the feed's time zone
    actual, expected = stream.predict(at, 90), pretrained.predict(rows, level=90, at=at)
    assert actual.ids.tolist() == ["ship"] and actual.last_seen == times[8].timestamp()
    np.testing.assert_allclose(actual.positions, expected[["lon", "lat"]], rtol=1e-7)
    np.testing.assert_allclose(actual.radius, expected["radius_90"], rtol=1e-3)


def test_coord_cols_in_another_order_than_the_fit_are_reordered(fitted, tracks):
    rows = tracks[tracks["agent_id"] == "0"].head(12)
    straight, swapped = fitted.stream(), fitted.stream(coord_cols=("y", "x"))
    send_rows(straight, rows)
    send_rows(swapped, rows.rename(columns={"x": "y", "y": "x"}))
    at = rows["t"].max() + 2
    np.testing.assert_allclose(
        swapped.predict(at).positions[:, ::-1], straight.predict(at).positions
    )
    with pytest.raises(wfb.WfbError, match="was fitted on"):
        fitted.stream(coord_cols=("lon", "lat"))


def test_a_feature_that_the_model_lacks_is_refused(any_model):
    with pytest.raises(wfb.WfbError, match="speeed"):
        any_model.stream().update(0, [1], [[4, 5]], features={"speeed": [3.0]})


def test_a_clock_that_sticks_keeps_a_bounded_number_of_rows(stream):
    count = 3 * RING_SIZE
    stream.update(19, [7] * count, np.tile([19, 1], (count, 1)))  # exact repeats displace nothing
    np.testing.assert_allclose(stream.predict(at=22).positions[1], [22, 1], atol=0.3)
    stream.update(
        20,
        [9] * count,
        np.column_stack([np.repeat([0, 0, 1e-3], RING_SIZE), np.ones(count)])
        + 1e-6 * np.arange(count)[:, None],
    )
    # The mean of the last `RING_SIZE` positions; the earlier ones are no longer stored.
    assert stream.predict(at=22).positions[2, 0] == pytest.approx(
        1e-3 + 2.5e-6 * RING_SIZE, rel=0.01
    )


def test_ids_may_be_tuples(pretrained):
    stream, ids = pretrained.stream(), [("camera 1", 4), ("camera 2", 4)]
    stream.update(0, ids, [[1, 2], [3, 4]])
    assert stream.predict().ids.tolist() == ids
    stream.forget(ids[:1])
    assert stream.predict().positions.tolist() == [[3, 4]]


def test_threads_may_share_a_stream(pretrained):
    stream = pretrained.stream(max_silence=1000)

    def send_agents(first_id):
        for t in range(8):
            stream.update(t, range(first_id, first_id + t + 1), np.full((t + 1, 2), t + 1.0))
            assert set(range(first_id, first_id + t + 1)) <= set(stream.predict(at=t).ids)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(send_agents, [0, 100, 200, 300]))
    assert stream.predict().last_seen.tolist() == [7] * 32


@pytest.mark.slow
def test_memory_follows_the_live_agents(pretrained):
    stream, rng = pretrained.stream(), np.random.default_rng(0)
    for t in range(800):
        ids = np.arange(t, t + 5 + t % 90)
        stream.update(t, ids, rng.normal(size=(len(ids), 2)))
        if t % 100 == 0:
            assert set(ids) <= set(stream.predict().ids)
    assert len(stream) <= 400


def test_a_new_number_of_agents_compiles_nothing(any_model, caplog):
    def forecast_agents(count):
        stream = any_model.stream(scene="new")
        for t in range(3):
            stream.update(0.4 * t, range(count), np.arange(count)[:, None] + [0.5 * t, 1])
        stream.predict(level=90)

    for count in (3, 100):
        forecast_agents(count)
    with jax.log_compiles():
        for count in (1, 7, 90, 120):
            forecast_agents(count)
        assert "Compiling" not in caplog.text
        jax.jit(lambda values: values + 1)(np.zeros(3))  # shows that a compilation is logged
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("t", "ids", "positions", "message"),
    [
        (1, [1, 2], [[0, 0]], r"must be \[2, 2\]"),
        (1, [1, 2], np.zeros((2, 3)), r"must be \[2, 2\]"),
        ([1, 2, 3], [1, 2], np.zeros((2, 2)), "one time"),
        (1, [1, 2], [["a", 0], [0, 0]], "numbers"),
        (1, [[1], [2]], np.zeros((2, 2)), "hashable"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(pretrained, t, ids, positions, message):
    stream = pretrained.stream()
    stream.update(0, [1], [[4, 5]])
    with pytest.raises(wfb.WfbError, match=message):
        stream.update(t, ids, positions)
    assert stream.predict().positions.tolist() == [[4, 5]]
