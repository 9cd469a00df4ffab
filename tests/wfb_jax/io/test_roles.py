"""Guessed ids, sources and times are validated against the tracks that they give."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import wfb_jax as wfb
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_dataframe, read_file


@pytest.fixture(params=["file", "DataFrame"])
def read_table(request, read):
    if request.param == "file":
        return read
    return lambda frame, **options: read_dataframe(frame, ReadOptions(**options))


def get_track_sizes(result):
    return np.diff(result.tracks.bounds).tolist()


def shuffle_within_times(frame, time_col):
    """Returns each row's rank among the rows of its time, in a random order."""
    keys = pd.Series(np.random.default_rng(1).random(len(frame)), frame.index)
    return keys.groupby(frame[time_col]).rank().astype(int)


@pytest.mark.parametrize("turn", [lambda step: step % 3, lambda step: step // 4, lambda step: 0])
def test_a_heading_called_track_is_not_the_id(read_table, make_fleet, turn):
    frame = make_fleet().rename(columns={"mmsi": "icao24"})
    frame["track"] = 40 + 90 * (frame.index % 2) + turn(frame.index // 3)
    result = read_table(frame)
    assert get_track_sizes(result) == [15] * 3
    assert "id icao24 (not track; see --id-col)" in result.format_summary()


@pytest.mark.parametrize("vessel_count", [3, 40])
def test_an_id_that_numbers_messages_yields_to_a_nested_name(read_table, make_fleet, vessel_count):
    frame = make_fleet(vessel_count).rename(columns={"mmsi": "vehicle.vehicle.id"})
    frame["id"] = shuffle_within_times(frame, "timestamp")
    result = read_table(frame)
    assert result.options.id_col == "vehicle.vehicle.id"
    assert get_track_sizes(result) == [15] * vessel_count


def test_an_id_that_numbers_messages_is_refused_if_times_are_staggered(read_table, make_fleet):
    frame = make_fleet(40, stagger_seconds=0.1)
    frame["mmsi"] = shuffle_within_times(frame.assign(poll=frame.index // 40), "poll")
    with pytest.raises(wfb.WfbError, match=r"jumps between.*id.col"):
        read_table(frame)


@pytest.mark.parametrize("receiver", [lambda index: index % 4, lambda index: index // 20])
def test_a_receiver_is_not_a_source(read_table, make_fleet, receiver):
    frame = make_fleet().assign(source=lambda rows: receiver(rows.index))
    result = read_table(frame)
    assert get_track_sizes(result) == [15] * 3
    assert "source none (not source; see --source-col)" in result.format_summary()
    assert len(read_table(frame, source_col="source").tracks.agent_id) > 3


@pytest.mark.parametrize("person_count", [3, 25])
def test_ranks_of_detections_are_refused_and_can_be_linked(read, person_count):
    frame, person = np.divmod(np.arange(20 * person_count), person_count)
    boxes = pd.DataFrame({"frame": frame + 1, "id": 0, "left": 300 * (person % 5) + 3 * frame})
    boxes = boxes.assign(top=200 * (person // 5), width=40, height=90, conf=0.8)
    boxes["id"] = shuffle_within_times(boxes, "frame")
    text = boxes.to_csv(index=False, header=False)
    with pytest.raises(wfb.WfbError, match="--id-col link"):
        read(text, "a.txt", fps=10)
    linked = read(text, "a.txt", fps=10, id_col="link")
    assert (linked.format, get_track_sizes(linked)) == ("mot", [20] * person_count)
    assert np.ptp(linked.tracks.pos[:20, 1]) == 0


@pytest.mark.parametrize("vessel_count", [2, 12])
def test_two_ships_with_one_id_are_refused_unless_that_id_is_given(
    read_table, make_fleet, vessel_count
):
    frame = make_fleet(vessel_count, stagger_seconds=1).replace({211_000_001: 211_000_000})
    with pytest.raises(wfb.WfbError, match=r"'211000000' jumps.*id.col"):
        read_table(frame)
    result = read_table(frame, id_col="mmsi")
    assert get_track_sizes(result)[0] == 30
    assert "jumps between" in result.format_summary()


@pytest.mark.parametrize("seed", range(3))
def test_outliers_jitter_and_noise_are_not_interleaving(make_fleet, seed):
    rng, frame = np.random.default_rng(seed), make_fleet(30, 20, stagger_seconds=0.5)
    outliers = rng.normal(0, 1, (600, 2)) * (rng.random((600, 1)) < 0.15)
    moored = 10 + (frame[["mmsi"]].to_numpy() % 30) * 0.01 + rng.integers(0, 2, (600, 2)) * 1e-5
    for pos in (frame[["lon", "lat"]] + outliers, moored, rng.normal(size=(600, 2))):
        noisy = frame.rename(columns={"mmsi": "id"})
        noisy[["lon", "lat"]] = pos
        assert get_track_sizes(read_dataframe(noisy)) == [20] * 30


def test_agents_on_one_line_are_not_interleaved():
    t, agent = np.divmod(np.arange(40), 4)
    frame = pd.DataFrame({"id": agent, "t": t, "x": t + agent, "y": 0.0})
    assert get_track_sizes(read_dataframe(frame)) == [10] * 4


def test_trips_refine_vehicles_but_ids_of_equal_tier_are_refused(read_table, make_fleet):
    frame = make_fleet().assign(trip_id=lambda rows: rows.index % 3 + 3 * (rows.index // 24))
    assert get_track_sizes(read_table(frame)) == [8] * 3 + [7] * 3
    with pytest.raises(wfb.WfbError, match=r"'track_id'.*'trip_id'.*id.col"):
        read_table(frame.rename(columns={"mmsi": "track_id"}))


def test_a_feature_id_identifies_tracks_if_it_repeats(read, make_fleet):
    def to_geojson(frame, ids):
        features = [
            {
                "type": "Feature",
                "id": feature_id,
                "properties": {"time": row.timestamp.isoformat()},
                "geometry": {"type": "Point", "coordinates": [row.lon, row.lat]},
            }
            for feature_id, row in zip(ids, frame.itertuples(), strict=True)
        ]
        return json.dumps({"type": "FeatureCollection", "features": features})

    fleet = make_fleet(2, stagger_seconds=7)
    assert get_track_sizes(read(to_geojson(fleet, fleet["mmsi"]), "a.geojson")) == [15, 15]
    assert get_track_sizes(read(to_geojson(make_fleet(1), range(15)), "a.geojson")) == [15]
    with pytest.raises(wfb.WfbError, match="--id-col"):
        read(to_geojson(fleet, range(30)), "a.geojson")


@pytest.mark.filterwarnings("ignore:In the DataFrame")
def test_unconfirmed_detections_are_counted(read_table, make_fleet):
    frame = make_fleet().rename(columns={"mmsi": "tracker_id"})
    frame.loc[[0, 1, 2, 20], "tracker_id"] = -1
    result = read_table(frame)
    assert get_track_sizes(result) == [14, 14, 13]
    assert result.row_counts == {"with the id -1 (see --id-col link) (left out)": 4}
    ball = make_fleet().replace({211_000_000: -1})
    assert get_track_sizes(read_table(ball)) == [15] * 3


def test_distant_positions_at_one_time_are_dropped_and_near_ones_averaged(read, make_fleet):
    frame = make_fleet(1, 30)
    conflicting = pd.concat(
        [frame, frame[-2:].assign(lat=12.0), frame[:1].eval("lon = lon + 1e-4")]
    )
    result = read(conflicting)
    assert result.tracks.pos[:, 1].tolist() == frame["lat"][:-2].tolist()
    assert result.tracks.pos[0, 0] == pytest.approx(9.50005)
    assert result.row_counts["at the time of a distant position (left out)"] == 4
    assert len(read(conflicting, max_collisions=1).tracks.t) == 30


@pytest.mark.parametrize("gap_length", [0, 10])
def test_tracks_continue_across_daily_files(write_file, tmp_path, make_fleet, gap_length):
    frame = make_fleet(3, 15 + gap_length)
    write_file(frame[:40], "monday.csv")
    write_file(frame[40 + 3 * gap_length :], "tuesday.csv")
    assert get_track_sizes(read_file(tmp_path)) == [15] * 3
    assert len(read_file(tmp_path, ReadOptions(source_col="file")).tracks.agent_id) == 6


def test_recordings_whose_ids_restart_are_separate_sources(write_file, tmp_path, make_fleet):
    frame = make_fleet()
    write_file(frame, "morning.csv")
    write_file(frame.assign(timestamp=frame["timestamp"] + pd.Timedelta("5h")), "noon.csv")
    assert list(read_file(tmp_path).tracks.source) == ["morning"] * 3 + ["noon"] * 3


def test_a_time_that_holds_its_date_is_not_paired(read_table, make_fleet):
    frame = make_fleet().rename(columns={"timestamp": "time"}).assign(date="2023-07-09")
    assert read_table(frame).tracks.t[0] == pd.Timestamp("2023-07-09 08:00Z").timestamp()


def test_stale_positions_take_the_time_of_their_measurement(read_table, make_fleet):
    frame = make_fleet(1).assign(lastposupdate=lambda rows: rows["timestamp"])
    stale = ["lon", "lat", "lastposupdate"]
    frame.loc[5:8, stale] = frame.loc[[4] * 4, stale].to_numpy()
    result = read_table(frame)
    assert result.tracks.compute_intervals().tolist() == [20] * 4 + [100] + [20] * 5
    assert result.row_counts == {"repeated (left out)": 4}


@pytest.mark.parametrize("offset", [0, 0.05])
@pytest.mark.parametrize("options", [{}, {"id_col": "player_id"}])
def test_a_time_that_restarts_in_each_half(read_table, offset, options):
    rows = [
        (half, step / 10 + offset * half, player, 20 * half + step / 2, 9 * player)
        for half in (1, 2)
        for step in range(12)
        for player in (1, 2)
    ]
    frame = pd.DataFrame(rows, columns=["half", "time", "player_id", "x", "y"])
    assert get_track_sizes(read_table(frame, **options)) == [12] * 4
    if not options:
        with pytest.raises(wfb.WfbError, match=r"source.col"):
            read_table(frame.rename(columns={"half": "innings"}))


def test_a_model_validates_an_id_only_if_it_was_guessed(read, write_file, make_fleet):
    shared = write_file(make_fleet(2, stagger_seconds=3).assign(mmsi=5), "shared.csv")
    with pytest.raises(wfb.WfbError, match="jumps"):
        read_file(shared, schema=read(make_fleet()).schema)
    assert len(read_file(shared, schema=read(make_fleet(), id_col="mmsi").schema).tracks.t) == 30


IRRELEVANT_VALUES = {
    "constant": lambda rng, rows: np.full(len(rows), 7),
    "row number": lambda rng, rows: np.arange(len(rows)),
    "few values": lambda rng, rows: rng.integers(0, 3, len(rows)),
    "many values": lambda rng, rows: rng.integers(0, len(rows), len(rows)),
    "fractions": lambda rng, rows: rng.uniform(0, 360, len(rows)),
    "words": lambda rng, rows: rng.choice(["north", "south"], len(rows)),
    "blocks": lambda rng, rows: np.arange(len(rows)) * 3 // len(rows),
    "blocks per agent": lambda rng, rows: rows["mmsi"] * 2 + (rows.index > len(rows) / 2),
    "one date": lambda rng, rows: np.full(len(rows), "2020-01-05"),
    "dates": lambda rng, rows: np.datetime64("2020-01-05") + rng.integers(0, 999, len(rows)),
    "empty": lambda rng, rows: np.full(len(rows), np.nan),
}


@settings(
    max_examples=60,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    id_col=st.sampled_from(["mmsi", "agent_id", "track_id", "id", "platform_id"]),
    time_col=st.sampled_from(["timestamp", "t", "time", "tracked_at"]),
    added=st.dictionaries(
        st.sampled_from(["track", "id", "date", "source", "time"]),
        st.sampled_from(list(IRRELEVANT_VALUES)),
        min_size=1,
    ),
    vessel_count=st.integers(1, 4),
    stagger_seconds=st.sampled_from([0, 3]),
    seed=st.integers(0, 99),
)
def test_irrelevant_columns_never_change_the_tracks_silently(
    read, make_fleet, id_col, time_col, added, vessel_count, stagger_seconds, seed
):
    rng, fleet = np.random.default_rng(seed), make_fleet(vessel_count, 12, stagger_seconds)
    frame = fleet.rename(columns={"mmsi": id_col, "timestamp": time_col})
    for name, kind in added.items():
        if name not in frame:
            frame.insert(
                rng.integers(len(frame.columns)), name, IRRELEVANT_VALUES[kind](rng, fleet)
            )
    try:
        table = (read if seed % 2 else read_dataframe)(frame).to_frame()
    except wfb.WfbError as error:
        assert any(
            f"{role}{mark}col" in str(error) for role in ("id", "source", "time") for mark in "-_"
        )
        return
    # The labels of tracks may differ, if an added column groups the rows identically.
    groups = table.groupby(["source", "agent_id"], dropna=False)
    actual = sorted(track[["t", "lon", "lat"]].to_numpy().tolist() for _, track in groups)
    expected = sorted(track.iloc[:, 1:].to_numpy().tolist() for _, track in fleet.groupby("mmsi"))
    assert actual == expected


def test_screening_a_large_table_keeps_the_right_candidate(read, make_fleet, monkeypatch):
    monkeypatch.setattr("wfb_jax.io.parse.roles._SCREENING_ROW_COUNT", 20)
    frame = make_fleet(3, 30).rename(columns={"mmsi": "platform_id"})
    result = read(frame.assign(id=shuffle_within_times(frame, "timestamp"), site_id=1))
    assert (result.options.id_col, get_track_sizes(result)) == ("platform_id", [30] * 3)
