"""The same tracks give the same forecast, in every format and through both interfaces."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.cli.main import main

FPS = 10  # KITTI's, and --fps gives it to every other format
HORIZONS = [0.3, 1.0]
START = pd.Timestamp("2024-05-01 23:59:58", tz="UTC")  # so that times of day cross midnight
WIDTH = 1024  # of the image; a power of two, so that its fractions are exact


def make_walkers(seed):
    """Three curved tracks with missed frames, in pixels."""
    rng = np.random.default_rng(seed)
    frames = np.sort([rng.choice(np.arange(1, 50), 20, replace=False) for _ in range(3)])
    heading = rng.uniform(0, 6, (3, 1)) + rng.normal(0, 0.03, (3, 1)) * frames
    pos = rng.uniform(400, 600, (2, 3, 1)) + 4 * frames * [np.cos(heading), np.sin(heading)]
    x, y = np.round(4 * pos.reshape(2, -1)) / 4
    rows = pd.DataFrame({"id": np.repeat([1, 2, 3], 20), "frame": frames.ravel(), "x": x, "y": y})
    return rows.sort_values("frame", kind="stable", ignore_index=True)


def format_lines(rows, pattern):
    """Each row in a pattern, which may use the box of 8 by 16 pixels around it."""
    boxes = rows.assign(x1=rows.x - 4, y1=rows.y - 8, x2=rows.x + 4, y2=rows.y + 8)
    return "".join(pattern.format(**row) + "\n" for row in boxes.to_dict("records"))


def make_time_tables(rows):
    """The time in each of its units and kinds."""
    seconds = rows["frame"] / FPS
    dates = START + pd.to_timedelta(rows["frame"] * 100, unit="ms")
    times = {
        "t": seconds,
        "time_ms": seconds * 1000,
        "time (min)": seconds / 60,
        "timestamp": round(START.timestamp() * 1000) + rows["frame"] * 100,
        "datetime": dates.dt.tz_convert("Asia/Kolkata").dt.strftime("%d %b %Y %H:%M:%S.%f GMT%z"),
        "time": dates.dt.strftime("%H:%M:%S.%f"),
    }
    return {name: rows.drop(columns="frame").assign(**{name: t}) for name, t in times.items()}


def iter_files(rows, write_file):
    """Yields the rows in each format: its path, its flags, and the size of its unit in pixels."""
    rate = {"fps": FPS}
    for number, table in enumerate(make_time_tables(rows).values()):
        yield write_file(table.to_csv(index=False), f"time{number}.csv"), {}, 1
    plain = make_time_tables(rows)["t"]
    yield write_file(rows.to_csv(index=False, sep=";", decimal=","), "frames.csv"), rate, 1
    yield (
        write_file(gzip.compress(plain.to_csv(index=False).encode()), "directory/a.csv.gz").parent,
        {},
        1,
    )
    write_file(plain[:25].to_parquet(), "parts/part-0.parquet")
    yield write_file(plain[25:].to_parquet(), "parts/part-1.parquet").parent, {}, 1

    patterns = {
        "mot": "{frame},{id},{x1},{y1},8,16,1,-1,-1,-1",
        "eth_ucy": "{frame}\t{id}\t{x}\t{y}",
        "obsmat": "{frame} {id} {x} 0 {y} 1 0 1",
        "sdd": '{id} {x1} {y1} {x2} {y2} {frame} 0 0 0 "Biker"',
        "kitti": "{frame} {id} Car 0 0 0 {x1} {y1} {x2} {y2} 1 1 1 1 1 1 0",
    }
    for name, pattern in patterns.items():
        yield write_file(format_lines(rows, pattern), f"{name}.txt"), rate, 1
    records = rows.rename(columns={"frame": "f", "id": "p"}).to_dict("records")
    yield (
        write_file("\n".join(json.dumps({"track": row}) for row in records), "a.ndjson"),
        rate,
        1,
    )
    box = '<box frame="{frame}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
    xml = "".join(
        f'<track id="{k}">{format_lines(own, box)}</track>' for k, own in rows.groupby("id")
    )
    yield write_file(f"<annotations>{xml}</annotations>", "a.xml"), rate, 1
    for frame, seen in rows.assign(x=rows.x / WIDTH, y=rows.y / WIDTH).groupby("frame"):
        labels = write_file(
            format_lines(seen, "0 {x} {y} 0.01 0.02 0.9 {id}"), f"labels/run_{frame}.txt"
        )
    yield labels.parent, rate, WIDTH


def get_values(forecast):
    in_order = forecast.astype({"agent_id": int}).sort_values(["agent_id", "horizon"])
    return in_order[["x", "y", "radius_90"]].to_numpy()


@pytest.mark.slow
def test_every_format_and_interface_gives_the_same_forecast(write_file, tmp_path):
    rows, model = make_walkers(seed=0), wfb.Forecaster.pretrained()
    frame = rows.assign(t=rows["frame"] / FPS).rename(columns={"id": "agent_id"})
    expected = get_values(model.predict(frame[["agent_id", "t", "x", "y"]], HORIZONS, level=90))
    last = rows.groupby("id")[["x", "y"]].last().to_numpy()
    assert np.abs(expected[1::2, :2] - last).max(axis=1).min() > 5  # the forecast is not stationary

    copy_path, output_path = tmp_path / "copy.csv", tmp_path / "forecast.csv"
    for path, options, unit in iter_files(rows, write_file):
        flags = [f"--{name}={value}" for name, value in options.items()]
        main(
            ["predict", str(path), *flags, "--horizons=0.3,1", "--level=90", f"--out={output_path}"]
        )
        tracks = wfb.read_tracks(path, **options)
        for forecast in (pd.read_csv(output_path), model.predict(tracks, HORIZONS, level=90)):
            actual = get_values(forecast) * unit
            np.testing.assert_allclose(actual, expected, atol=0.01, err_msg=path.name)
        wfb.write_table(tracks, copy_path)
        assert wfb.read_tracks(copy_path).equals(tracks), path.name
