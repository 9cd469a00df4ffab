"""Recognizes unsupported kinds of file, so that the error can say what the file is."""

from typing import NoReturn

from wfb_jax.io.files.text import File
from wfb_jax.io.parse.cells import is_number
from wfb_jax.io.raw_table import NotTracksError

_EXPORT_TABLE = "Export the tracks, and save it as CSV or Parquet."
_EXPORT_MAP = "Convert it to GeoPackage, GPX or CSV."
_RUN_TRACKER = "Run a tracker on it, and give the tracker's output."
_KINDS = {
    ".xlsx .xls .xlsm .ods": ("a spreadsheet", "Open it, and save it as CSV or Parquet."),
    ".tar .tgz .7z .rar": ("an archive other than zip", "Extract it, and give the directory."),
    ".pkl .pickle .pt .pth": ("a pickle, which can run code", _EXPORT_TABLE),
    ".npy .npz .mat .h5 .hdf5 .nc .feather .arrow .rds": ("a file of arrays", _EXPORT_TABLE),
    ".db .sqlite .duckdb": ("a database", _EXPORT_TABLE),
    ".bag .mcap .db3 .ulg": ("a robot's log", _EXPORT_TABLE),
    ".shp .dbf .shx": ("part of a shapefile", _EXPORT_MAP),
    ".kml .kmz": ("KML", _EXPORT_MAP),
    ".fit .tcx .igc .nmea": ("a GPS device's own log", _EXPORT_MAP),
    ".mp4 .avi .mov .mkv .webm": ("a video", _RUN_TRACKER),
    ".jpg .jpeg .png": ("an image", _RUN_TRACKER),
    ".pdf .docx .html": ("a document", _EXPORT_TABLE),
}


def check_suffix(file: File) -> None:
    """Refuses spreadsheets, videos and other binary formats."""
    for suffixes, (kind, remedy) in _KINDS.items():
        if file.suffix in suffixes.split():
            _raise_unsupported(kind, remedy)


def check_markup(file: File) -> None:
    """Refuses JSON, and the sentences of GPS and AIS receivers."""
    start = file.content[:2000].lstrip()
    if start.startswith((b"$GP", b"$GN", b"!AIVD")):
        _raise_unsupported("NMEA sentences", "Decode them to CSV.")
    if file.suffix == ".json" or start.startswith((b'{"', b"{\n", b"{\r", b"[{", b"[\n")):
        is_coco = any(key in start for key in (b'"images"', b'"annotations"', b'"image_id"'))
        kind = "COCO's JSON" if is_coco else "JSON other than GeoJSON or TrajNet++"
        _raise_unsupported(kind, _EXPORT_TABLE)


def check_image_labels(file: File, numbers: list[float]) -> None:
    """Refuses the labels of a single image. `numbers` are those that its rows start with."""
    if file.head.delimiter not in " \t":
        return
    if len(numbers) >= 5 and numbers[0].is_integer() and all(0 < x < 1 for x in numbers[1:5]):
        _raise_unsupported("one frame of YOLO labels", "Give the directory of all frames.")
    row = file.head.rows[0]
    if len(row) in (15, 16) and list(map(is_number, row)).count(False) == 1:
        _raise_unsupported("KITTI's object labels, without frames or ids", "Give tracking labels.")


def _raise_unsupported(kind: str, remedy: str) -> NoReturn:
    raise NotTracksError(f"it is {kind}, which is not supported. {remedy}")
