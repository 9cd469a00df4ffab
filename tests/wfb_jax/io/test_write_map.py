"""Maps, read back through GDAL and measured with plain spherical trigonometry."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import wfb_jax as wfb

pyogrio = pytest.importorskip("pyogrio", reason="maps need the extra geo")
shapely = pytest.importorskip("shapely", reason="maps need the extra geo")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # which is how GDAL complains
NOON = pd.Timestamp("2024-01-31 12:00", tz="Europe/Paris")
FORMATS = pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])


def make_forecast(lon, lat, radius):
    horizon = 60.0 * np.arange(1, len(lon) + 1)
    times = {"t": NOON + pd.to_timedelta(horizon, "s"), "horizon": horizon, "last_seen": NOON}
    return pd.DataFrame({"agent_id": "007", "lon": lon, "lat": lat, "radius_90": radius} | times)


def read(path, layer):
    """The properties and the shapes of one layer."""
    which = {"layer": layer} if path.suffix == ".gpkg" else {"where": f"layer = '{layer}'"}
    info, table = pyogrio.read_arrow(path, **which)
    assert info["crs"] == "EPSG:4326"
    rows = table.to_pandas()
    return rows, shapely.from_wkb(rows.pop(info["geometry_name"] or "wkb_geometry").to_numpy())


def compute_metres(lon, lat, other_lon, other_lat):
    """On a sphere, which is within 0.6% of the ellipsoid."""
    lon, lat, other_lon, other_lat = map(np.radians, (lon, lat, other_lon, other_lat))
    across = np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6_371_000 * np.arcsin(np.sqrt(np.sin((lat - other_lat) / 2) ** 2 + across))


@FORMATS
def test_a_forecast_has_points_a_line_and_true_circles(tmp_path, suffix):
    path = tmp_path / "[a] b!" / f"map{suffix}"
    table = make_forecast([10.1, 10.2, 10.3], [60.0, 60.1, 60.2], [500, 2000, np.inf])
    tracks = pd.DataFrame({"agent_id": ["007"], "t": [NOON], "lon": [10.0], "lat": [59.9]})
    wfb.write_table(table, path, tracks=tracks)
    path = path.rename(tmp_path / path.name)  # GDAL itself takes the ! for an archive's end

    rows, points = read(path, "points")
    np.testing.assert_allclose(shapely.get_coordinates(points), table[["lon", "lat"]])
    assert list(rows["t"]) == list(table["t"]) and set(rows["agent_id"]) == {"007"}
    np.testing.assert_array_equal(rows["radius_90"], [500, 2000, np.nan])

    rows, lines = read(path, "lines")
    assert shapely.get_coordinates(lines)[:, 0].tolist() == [10.0, 10.1, 10.2, 10.3]
    assert (rows["t_start"].item(), rows["t_end"].item()) == (NOON, table["t"].max())

    rows, circles = read(path, "radii")
    assert list(rows["radius_metres"]) == [2000, 500] and set(rows["radius_level"]) == {90}
    for circle, centre in zip(circles, table.iloc[[1, 0]].itertuples(), strict=True):
        distances = compute_metres(*shapely.get_coordinates(circle).T, centre.lon, centre.lat)
        np.testing.assert_allclose(distances, centre.radius_90, rtol=0.006)


@given(st.floats(-180, 360), st.floats(-89, 89), st.floats(3, 7.27).map(lambda power: 10**power))
@example(179.99, 0.0, 5e4)
@example(-180.0, -50.0, 5e5)
@example(30.0, 88.0, 1e6)
@example(200.0, -80.0, 3e6)
@example(10.0, 10.0, 1.5e7)
def test_any_circle_contains_exactly_the_points_within_its_radius(
    tmp_path_factory, lon, lat, radius
):
    path = tmp_path_factory.getbasetemp() / "circle.geojson"
    wfb.write_table(make_forecast([lon], [lat], [radius]), path)
    (circle,) = read(path, "radii")[1]
    assert circle.is_valid and shapely.box(-180, -90, 180, 90).covers(circle)
    assert all(part.exterior.is_ccw for part in shapely.get_parts(circle))

    random = np.random.default_rng(0)
    near = random.normal([lon, lat], radius / 111_000, (500, 2))
    lons, lats = np.vstack([near, random.uniform([-180, -90], [180, 90], (500, 2))]).T
    lons, lats = (lons + 180) % 360 - 180, lats.clip(-89.9, 89.9)
    share = compute_metres(lons, lats, lon, lat) / radius
    clear = np.abs(share - 1) > 0.05
    np.testing.assert_array_equal(shapely.contains_xy(circle, lons, lats)[clear], share[clear] < 1)


@FORMATS
@pytest.mark.parametrize("east", [-179.0, 181.0])
def test_a_line_takes_the_short_way_over_the_date_line(tmp_path, suffix, east):
    path = tmp_path / f"map{suffix}"
    wfb.write_table(make_forecast([178.0, 179.0, east], [0.0, 0.0, 2.0], 2e5), path)
    parts = shapely.get_parts(read(path, "lines")[1])
    assert [shapely.get_coordinates(part).tolist() for part in parts] == [
        [[178, 0], [179, 0], [180, 1]],
        [[-180, 1], [-179, 2]],
    ]
    rows, points = read(path, "points")
    assert (rows["lon"].iloc[-1], points[-1].x) == (east, -179)
    assert shapely.get_num_geometries(read(path, "radii")[1]).tolist() == [1, 2, 2]


@FORMATS
def test_a_track_table_keeps_columns_whose_names_gdal_uses(tmp_path, suffix):
    path = tmp_path / f"map{suffix}"
    table = pd.DataFrame(
        {
            "agent_id": ["a", "b", "a", "b", "c", "a"],
            "t": [1.0, 0, 0, 1, 0, 2],
            "N": [51.0, 52, 50, 52, 53, np.nan],
            "E": 4.0,
            "fid": 7,
            "geom": ["é\"'<", None, "", "x", "y", "z"],
        }
    )
    wfb.write_table(table, path, degrees=("E", "N"))
    rows, points = read(path, "points")
    assert set(rows["fid"]) == {7} and rows["geom"][0] == "é\"'<" and pd.isna(rows["geom"][1])
    assert (points[0].x, points[0].y, points[-1]) == (4, 51, None)
    rows, lines = read(path, "lines")  # b stands still, and c has one row
    assert list(rows["agent_id"]) == ["a"]
    assert shapely.get_coordinates(lines).tolist() == [[4, 50], [4, 51]]


@FORMATS
def test_a_backtest_has_a_line_for_each_origin_and_the_truth(tmp_path, suffix):
    path = tmp_path / f"map{suffix}"
    table = make_forecast([1.0, 2, 3, 4], 0.0, 10.0).drop(columns="last_seen")
    table = table.assign(origin=[0, 0, 1, 1], true_lon=5.0, true_lat=6.0, outside_90=True)
    formats = {"lon": "location-long", "lat": "location-lat"}
    formats |= {f"true_{ours}": f"true_{theirs}" for ours, theirs in formats.items()}
    wfb.write_table(table.rename(columns=formats), path)
    assert [line.bounds[::2] for line in read(path, "lines")[1]] == [(1, 2), (3, 4)]
    rows, truth = read(path, "truth")
    assert list(truth) == [shapely.Point(5, 6)] * 4 and rows["outside_90"].all()


def test_an_empty_forecast_is_an_empty_map(tmp_path):
    for name in ("map.geojson", "map.gpkg"):
        wfb.write_table(make_forecast([1.0], [2.0], [3.0]).iloc[:0], tmp_path / name)
    assert json.loads((tmp_path / "map.geojson").read_text())["features"] == []
    assert pyogrio.read_info(tmp_path / "map.gpkg", layer="radii")["features"] == 0


def test_invalid_map_tables_are_refused(tmp_path, monkeypatch):
    path, table = tmp_path / "map.gpkg", make_forecast([1.0], [2.0], [3.0])
    for wrong, message in [
        (table.rename(columns={"lon": "x", "lat": "y"}), "needs longitude and latitude"),
        (table.assign(lat=4e6), "out of range"),
        (table.loc[np.zeros(250_001)], "250,000 radii at most"),
    ]:
        with pytest.raises(wfb.WfbError, match=message):
            wfb.write_table(wrong, path)
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(wfb.WfbError, match=r"wfb-jax\[geo\]"):
        wfb.write_table(table, path)
    assert not list(tmp_path.iterdir())
