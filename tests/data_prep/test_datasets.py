import dataclasses
import http.server
import io
import tarfile
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

from data_prep import catalog, published
from data_prep.datasets import DATASETS, load_dataset, load_jaad_boxes
from wfb_jax.errors import WfbError
from wfb_jax.tracks.simulation import simulate_pedestrians


def count_windows(tracks):
    return int(2 * np.maximum(0, np.diff(tracks.bounds) - 33).sum())


def make_jaad_files(left=0):
    boxes = "".join(
        f'<box frame="{frame}" xtl="{left}" ytl="0" xbr="20" ybr="50"/>' for frame in range(7)
    )
    xml = (
        "<annotations><original_size><width>100</width><height>50</height></original_size>"
        f'<track label="ped">{boxes}</track><track label="people">{boxes}</track></annotations>'
    )
    clips = {f"annotations/video_{number:04}.xml": xml.encode() for number in (28, 100)}
    return {**clips, "split_ids/default/test.txt": b"video_0028\n"}


def make_archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"JAAD-abc/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write_file


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server that replaces JAAD's host, and an empty cache."""

    class Handler(http.server.BaseHTTPRequestHandler):
        body, missing, requests = make_archive(make_jaad_files()), 0, 0

        def do_GET(self):
            Handler.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.body) + self.missing))
            self.end_headers()
            self.wfile.write(self.body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        urls = {"jaad.tar.gz": f"http://127.0.0.1:{host.server_port}/jaad.tar.gz"}
        checksum = published.compute_checksum(make_jaad_files())
        local = dataclasses.replace(catalog.JAAD, urls=urls, checksum=checksum)
        monkeypatch.setattr(catalog, "JAAD", local)
        monkeypatch.setitem(DATASETS, "jaad", DATASETS["jaad"]._replace(files=local))
        monkeypatch.delenv("WFB_DATA_DIR", raising=False)
        monkeypatch.setenv("WFB_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Handler
        host.shutdown()


def assert_is_the_small_jaad():
    tracks = load_dataset("jaad").tracks
    assert list(tracks.source) == ["video_0028", "video_0100"]
    assert tracks.t.tolist() == [0, 6 / 59.94, 0, 0.1, 0.2]
    assert tracks.pos.tolist() == [[0.1, 0.5]] * 5


def test_downloads_once_and_recovers_from_a_corrupt_cache(server, tmp_path):
    assert_is_the_small_jaad()
    boxes, splits = load_jaad_boxes()
    assert (boxes.t[:7].tolist(), splits) == ([f / 30 for f in range(7)], {"test": ["video_0028"]})
    assert boxes.pos[0].tolist() == [0, 0, 20, 50]
    assert server.requests == 1
    for file in (tmp_path / "cache").glob("*/*"):
        content = bytearray(file.read_bytes())
        content[len(content) // 3] ^= 1
        file.write_bytes(content)
    assert_is_the_small_jaad()
    assert server.requests == 2


def test_download_errors_name_the_remedy(server):
    server.missing = 100
    with pytest.raises(WfbError, match=r"Could not download.*WFB_DATA_DIR"):
        load_dataset("jaad")
    server.missing, server.body = 0, make_archive(make_jaad_files(left=1))
    with pytest.raises(WfbError, match="checksum"):
        load_dataset("jaad")
    server.body = make_archive(make_jaad_files())
    assert_is_the_small_jaad()


def test_a_changed_data_directory_is_never_served_from_the_cache(
    server, write_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("WFB_DATA_DIR", str(tmp_path))
    with pytest.raises(WfbError, match=r"no jaad\.tar\.gz"):
        load_dataset("jaad")
    for name, content in make_jaad_files().items():
        write_file(content, f"JAAD-abc/{name}")
    assert_is_the_small_jaad()
    for name, content in make_jaad_files(left=10).items():
        write_file(content, f"JAAD-abc/{name}")
    with pytest.warns(UserWarning, match="differs from the published"):
        dataset = load_dataset("jaad")
    assert dataset.tracks.pos[0, 0] == 0.15
    assert dataset.label == "jaad (files differ from the published ones)"
    assert server.requests == 0


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_MEMBER_BYTES", "MAX_TOTAL_BYTES"])
def test_archive_limits(write_file, monkeypatch, limit):
    monkeypatch.setattr(published, limit, 2)
    with pytest.raises(WfbError, match="limits"):
        list(
            published.iter_members(write_file(make_archive(make_jaad_files()), "a.tar.gz"), "none")
        )


def test_names_and_paths(write_file):
    dataset = load_dataset(str(write_file(b"track_id,t,lon,lat\na,0,1,2\n", "a.csv")))
    assert (dataset.units, dataset.simulated) == ("degrees", False)
    assert "simulated data" in load_dataset("simulated").label
    with pytest.raises(WfbError, match=r"'jad'.*jaad_linked"):
        load_dataset("jad")


def test_dancers_and_vessels(write_file, tmp_path, monkeypatch):
    monkeypatch.setenv("WFB_DATA_DIR", str(tmp_path))
    write_file(b"10,3,100,200,20,60,1,1,1\n", "dancetrack/dancetrack0004/gt/gt.txt")
    voyages = [f"{'-,' * 11}77,1970-01-01 00:0{k}:00,-74.{k},40.5\n" for k in (2, 1)]
    write_file("".join(voyages).encode(), "harbour/NYHarbor_2020_12_first_week.traj")
    with pytest.warns(UserWarning, match="differs from the published"):
        dancers, vessels = (load_dataset(name).tracks for name in ("dancetrack", "harbour"))
    assert dancers.to_frame().iloc[0].tolist() == ["dancetrack0004", "3", 0.5, 110, 230]
    assert (list(vessels.agent_id), vessels.t.tolist()) == (["77"], [60, 120])
    assert vessels.pos.tolist() == [[-74.1, 40.5], [-74.2, 40.5]]


def test_a_study_gets_neither_sentinels_nor_duplicates(write_file):
    table = simulate_pedestrians(30).to_frame().eval("x = x + 430_000").eval("y = y + 5_760_000")
    clean = load_dataset(str(write_file(table.to_csv(index=False).encode(), "clean.csv"))).tracks
    copy = table[table["source"] == "scene_01"].assign(source="scene_02")
    contaminated = pd.concat([table, copy, table[:1].assign(t=0.1, x=0, y=0)])
    path = write_file(contaminated.to_csv(index=False).encode(), "contaminated.csv")
    assert load_dataset(str(path)).tracks.compute_checksum() == clean.compute_checksum()


def test_simulated_walkers():
    tracks = simulate_pedestrians()
    assert (len(tracks.agent_id), len(simulate_pedestrians(3).agent_id)) == (250, 3)
    assert 15_000 < count_windows(tracks) < 17_000
    assert np.array_equal(tracks.pos, simulate_pedestrians().pos)
    assert simulate_pedestrians(seed=1).pos[0, 0] != tracks.pos[0, 0]
    steps = np.hypot(*np.diff(tracks.pos, axis=0).T)[np.diff(tracks.track) == 0]
    speed = steps / tracks.compute_intervals()
    assert 1 < np.median(speed) < 1.4 and speed.max() < 3
    assert 0.02 < (speed < 0.3).mean() < 0.2  # they stop
    assert 0.02 < (tracks.compute_intervals() > 0.5).mean() < 0.1  # and are missed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts"), [("jaad", (2703, 124_745, 109_210)), ("eth_ucy", (2205, 74_428, 43_656))]
)
def test_real_counts(real_data, name, counts):
    tracks = load_dataset(name).tracks
    assert (len(tracks.agent_id), len(tracks.t), count_windows(tracks)) == counts


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("dancetrack", (25, 273, 225_148)),
        ("harbour", (1, 140, 172_679)),
        ("vehicles", (1, 381, 178_299)),
        ("animals", (1, 102, 14_990 - 13)),
        ("storms", (1, 693, 20_778 - 26)),
        ("aircraft", (1, 84, 5407)),
    ],
)
def test_real_sizes(real_data, name, counts):
    dataset = load_dataset(name)
    tracks = dataset.tracks
    assert dataset.label == name
    assert (tracks.source.nunique(), len(tracks.agent_id), len(tracks.t)) == counts


@pytest.mark.slow
def test_jaad_linked_keeps_nine_detections_in_ten(real_data):
    assert len(load_dataset("jaad_linked").tracks.t) == pytest.approx(0.9 * 124_745, rel=0.01)


@pytest.fixture
def load_local_dataset(write_file, tmp_path, monkeypatch):
    monkeypatch.setenv("WFB_DATA_DIR", str(tmp_path))

    def load_local_dataset(path, content):
        write_file(content, path)
        with pytest.warns(UserWarning, match="differs from the published"):
            return load_dataset(path.partition("/")[0]).tracks

    return load_local_dataset


@pytest.mark.parametrize(
    ("name", "seconds", "metres"), [("vehicles", 1, 1), ("animals", 3600, 1e5)]
)
def test_tracks_without_a_common_time_origin_never_overlap(
    load_local_dataset, name, seconds, metres
):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(
            "table", "tid,class,t,c1,c2\n1,B,0,5,3\n1,B,30,6,3\n2,T,0,5,3\n2,T,9,5,4\n"
        )
    tracks = load_local_dataset(f"{name}/{name}.zip", buffer.getvalue())
    assert tracks.compute_intervals().tolist() == [30 * seconds, 9 * seconds]
    assert tracks.t[2] - tracks.t[1] >= 86_400
    assert tracks.pos[1].tolist() == [3 * metres, 6 * metres]


def test_storms_are_identified_by_name_and_year(load_local_dataset):
    content = b"name,year,month,day,hour,lat,long\nIda,1970,1,2,6,20,-60\nIda,1971,1,1,0,21,-61\n"
    tracks = load_local_dataset("storms/storms.csv", content)
    assert list(tracks.agent_id) == ["Ida-1970", "Ida-1971"]
    assert (tracks.t[0], tracks.pos[0].tolist()) == (30 * 3600, [-60, 20])


def test_aircraft_positions_have_their_measurement_times(load_local_dataset):
    content = b"time,icao24,lat,lon,lastposupdate\n10,4e10,51,1,9.5\n20,4e10,51,1,9.5\n"
    tracks = load_local_dataset("aircraft/OpenSky_Plane_States.csv", content)
    assert (list(tracks.agent_id), tracks.t.tolist()) == (["4e10"], [9.5])


def test_a_corrupt_dataset_file_is_reported(load_local_dataset):
    with pytest.raises(WfbError, match="vehicles is corrupt"):
        load_local_dataset("vehicles/vehicles.zip", b"not a zip")
