"""The conventional names of columns and units. A list of tiers starts with the most specific."""

import functools
import re
from collections.abc import Sequence

from wfb_jax.tracks.table import find_lon_lat

_memoize = functools.lru_cache(maxsize=2**16)


def _combine_words(stems: str, suffixes: str = "") -> set[str]:
    """Returns each stem, alone and with each suffix."""
    return {stem + suffix for stem in stems.split() for suffix in ("", *suffixes.split())}


TRACK_TABLE = ("source", "agent_id", "t")
UNITS_COLUMN = "units"  # in a track table, it states the unit and ends the coordinates
CORNERS = ("x1", "y1", "x2", "y2")
SOURCES = [{"source"}, _combine_words("scene video clip recording case scenario", "id name")]
# These become the source only if the tracks are inconsistent without them.
FALLBACK_SOURCES = _combine_words("period half quarter session trial run game match", "id")
CLASSES = [
    {"class"},
    _combine_words("class category label", "name")
    | _combine_words("agent object", "type class") - {"agent", "object"},
    _combine_words("classid categoryid cls type"),
]
IDS = [
    {"agentid"},
    _combine_words("track trajectory traj trip tracklet flight", "id no number") - {"track"}
    | {"uniqueid", "tid"},
    _combine_words(
        "object obj person ped pedestrian vehicle tracker device user animal player "
        "particle individual tag vessel ship taxi bus drone robot",
        "id",
    )
    | _combine_words("agent mmsi icao24 icao hex individuallocalidentifier"),
    {"id", "track"},  # these also name row numbers and compass headings
]
GENERIC_ID_TIER, FALLBACK_ID_TIER = 3, 4
FALLBACK_IDS = _combine_words("name callsign imo sid uuid")  # and names ending in id
SERIES_IDS = _combine_words("station sensor site gauge meter patient subject series", "id name no")
FRAMES = _combine_words("frame", "id no num number idx index") | {"frames"}
TIMES = [
    _combine_words("t time timestamp", "s sec seconds ms us ns utc")
    | _combine_words("ts ds datetime basedatetime seconds epoch unixtime"),
    {"date"},
    FRAMES,
]
# When the position was measured, which may be earlier than the time of the message.
POSITION_TIME = re.compile(
    r"(last)?(pos|position|fix)(t|time|timestamp|update)|lastposition|time(of)?(position|fix)"
)
DATE_PARTS = [
    set(aliases.split())
    for aliases in (
        *("year yr yyyy", "month mon mo", "day dy dd"),
        *("hour hours hr hh", "minute minutes min", "second seconds sec"),
    )
]
VALIDITY_MARKER = re.compile(r"(is)?(visible|valid)|(?P<negated>.*outlier|(is)?invalid)")
POSITION_PAIRS = _combine_words("position location coordinates coords latlon latlng latlong")

_AXIS_FORMS = (
    "{} pos{} {}pos position{} {}position p{} c{} {}c center{} {}center centre{} {}centre "
    "centroid{} {}coord coord{} local{} {}m {}px"
)
_PLANAR_AXES = [tuple(form.format(axis) for axis in "xyz") for form in _AXIS_FORMS.split()]
_BOX_LAYOUTS = {
    tuple(prefix + name for name in columns.split()): layout
    for prefix in ("", "bb", "bbox")
    for layout, forms in {
        "corners": "x1 y1 x2 y2, xmin ymin xmax ymax, left top right bottom, xtl ytl xbr ybr",
        "top_left": "left top width height, left top w h, x y width height, x y w h",
        "centre": "cx cy width height, cx cy w h, xcenter ycenter width height",
    }.items()
    for columns in forms.split(", ")
}
_KNOWN_NAMES = set().union(*SOURCES, *IDS, *TIMES, *_PLANAR_AXES)
_GEOGRAPHIC_AXIS = re.compile(r"(?P<prefix>.*?)(?P<axis>lon|lng|long|longitude|lat|latitude)")
_GEOGRAPHIC_PREFIXES = ("", "gps", "location", "position", "decimal")

_TIME_UNITS = {
    "s": "s sec secs second seconds",
    "ms": "ms msec millis millisecond milliseconds",
    "us": "us usec micros microsecond microseconds",
    "ns": "ns nsec nanos nanosecond nanoseconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "days": "d day days",
    "frames": "frame frames",
}
_COORDINATE_UNITS = {
    "metres": "m metre metres meter meters",
    "kilometres": "km kilometre kilometres kilometer kilometers",
    "centimetres": "cm centimetres centimeters",
    "millimetres": "mm millimetres millimeters",
    "micrometres": "um micrometres micrometers micron microns",
    "feet": "ft feet foot",
    "yards": "yd yds yard yards",
    "miles": "mi mile miles",
    "degrees": "deg degree degrees °",
    "pixels": "px pix pixel pixels",
}


@_memoize
def normalize_name(name: str) -> str:
    """Removes case, punctuation and a bracketed unit: `Pos X (m)` becomes `posx`."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold())


@_memoize
def strip_unit(name: str) -> str:
    """Applies `normalize_name` and also removes a unit suffix: `pos_x_km` becomes `posx`."""
    if parse_coordinate_unit(name) and not get_bracketed_text(name):
        return normalize_name(name).removesuffix(split_words(name)[-1])
    return normalize_name(name)


@_memoize
def split_words(name: str) -> tuple[str, ...]:
    """Splits `gpsTime_ms` into gps, time, ms. A unit such as km/h stays one word."""
    text = re.sub(r"\b([xyzXYZt])/", r"\1 ", name.replace("µ", "u").replace("μ", "u"))
    return tuple(map(str.lower, re.findall(r"[A-Z]?[a-z/]+(?<!/)|[A-Z]+(?![a-z])|°", text)))


def get_bracketed_text(name: str) -> str | None:
    """Returns the text in brackets at the end of a name."""
    match = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", name)
    return match[1].strip().casefold() if match else None


def count_known_names(row: Sequence[str]) -> int:
    """Counts the distinct cells of a row that are conventional column names."""
    axes = {strip_unit(cell) for cell in row if not cell[:1].isdigit()}
    matches = filter(None, map(_GEOGRAPHIC_AXIS.fullmatch, axes))
    return len(axes & _KNOWN_NAMES) + sum(m["prefix"] in _GEOGRAPHIC_PREFIXES for m in matches)


def find_tiers(columns: Sequence[str], tiers: list[set[str]]) -> dict[str, int]:
    """Returns the tier of each column that has one, in order of tier."""
    return {
        name: index
        for index, tier in enumerate(tiers)
        for name in columns
        if normalize_name(name) in tier
    }


@_memoize
def has_time_suffix(name: str) -> bool:
    """Whether a name is like `ais_pos_timestamp`, `gpsTime`, `event_time_ms` or `tracked_at`."""
    words = split_words(re.sub(r"\(.*\)|\[.*\]", "", name))
    if len(words) > 1 and (parse_time_unit(words[-1]) or is_utc(words[-1])):
        words = words[:-1]
    return bool(words) and words[-1] in ("time", "timestamp", "datetime", "at", "utc")


def is_utc(name: str) -> bool:
    """Whether a time column's name states that its dates are in UTC."""
    return bool({"utc", "gmt"} & set(split_words(name)))


def find_coordinate_sets(columns: Sequence[str]) -> list[list[str]]:
    """Returns the groups of columns that are named like a position, of the most specific kind."""
    by_axis: dict[str, list[str]] = {}
    for name in dict.fromkeys(columns):
        by_axis.setdefault(strip_unit(name), []).append(name)
    points = [
        [name for axis in axes for name in by_axis.get(axis, ())]
        for axes in _PLANAR_AXES
        if axes[0] in by_axis and axes[1] in by_axis
    ]
    by_prefix: dict[str, list[str]] = {}
    for axis, axis_columns in by_axis.items():
        if (match := _GEOGRAPHIC_AXIS.fullmatch(axis)) and _get_geographic_axis(axis_columns[0]):
            by_prefix.setdefault(match["prefix"], []).extend(axis_columns)
    others: list[list[str]] = []
    for prefix, group in by_prefix.items():
        if indices := find_lon_lat([str(_get_geographic_axis(name)) for name in group]):
            candidates = points if prefix in _GEOGRAPHIC_PREFIXES else others
            candidates.append([group[index] for index in indices])
    return points or [*others, *find_box_columns(tuple(columns))]


@functools.lru_cache(maxsize=64)
def find_box_columns(columns: tuple[str, ...]) -> list[list[str]]:
    """Returns the groups of four columns that are named like a bounding box."""
    by_axis = {strip_unit(name): name for name in columns}
    return [[by_axis[axis] for axis in box] for box in _BOX_LAYOUTS if by_axis.keys() >= set(box)]


def get_box_layout(columns: Sequence[str]) -> str | None:
    """Returns "corners", "top_left" or "centre" if the columns are named like a box."""
    return _BOX_LAYOUTS.get(tuple(map(strip_unit, columns)))


def get_coordinate_names(columns: Sequence[str]) -> tuple[str, ...]:
    """Returns the track table's names for these columns: x, y, z, or names that mean degrees."""
    axes = tuple(map(strip_unit, columns))
    if any(axes == planar[: len(axes)] for planar in _PLANAR_AXES):
        return ("x", "y", "z")[: len(axes)]
    renamed = tuple(_get_geographic_axis(name) or name for name in columns)
    is_geographic = find_lon_lat(renamed) and len(set(renamed)) == len(renamed)
    return renamed if is_geographic else tuple(columns)


def rename_for_units(coords: Sequence[str], *, is_degrees: bool) -> tuple[str, ...]:
    """Returns names that `find_lon_lat` recognizes if and only if `is_degrees`."""
    renamed, indices = list(coords), find_lon_lat(coords)
    if is_degrees and not indices:
        renamed[:2] = "lon", "lat"
    if indices and not is_degrees:
        renamed[indices[0]], renamed[indices[1]] = "x", "y"
    return tuple(renamed)


@_memoize
def parse_time_unit(name: str) -> str | None:
    """Returns the unit that a time column's name states: a key of TICKS_PER_SECOND, or "frames"."""
    if normalize_name(name) in FRAMES:
        return "frames"
    match = re.fullmatch(r"time(?:stamp)?(ms|us|ns)", normalize_name(name))
    match = match or re.search(r"(\w+) since ", name.casefold())
    return _lookup_unit(match[1] if match else "".join(split_words(name)[-1:]), _TIME_UNITS)


@_memoize
def parse_coordinate_unit(name: str) -> str | None:
    """Returns the unit that a coordinate's name states, as in `x (km)`, `x/km` and `x_km`."""
    words = split_words(name)
    if words[-1:] in (("east",), ("north",)):  # degrees_north, in the CF conventions
        words = words[:-1]
    return parse_unit_word(words[-1]) if len(words) > 1 else None


def parse_unit_word(word: str) -> str | None:
    """Returns the coordinate unit that a word such as `km` stands for."""
    return _lookup_unit(word.strip().casefold(), _COORDINATE_UNITS)


def _lookup_unit(word: str, aliases: dict[str, str]) -> str | None:
    return next((unit for unit, words in aliases.items() if word in words.split()), None)


@_memoize
def _get_geographic_axis(name: str) -> str | None:
    """Returns `long` for `location-long` and `lat` for `ais_lat`, but None for `flat`."""
    match = _GEOGRAPHIC_AXIS.fullmatch(strip_unit(name))
    if match and (match["prefix"] in _GEOGRAPHIC_PREFIXES or match["axis"] in split_words(name)):
        return match["axis"]
    return None


def is_unit(text: str) -> bool:
    """Whether a cell of a row of units names a unit of length, angle or time."""
    name = f"_ ({text})"
    is_known = parse_coordinate_unit(f"x{name}") or parse_time_unit(name) or is_utc(name)
    return bool(split_words(name) and is_known)


def is_forecast(header: Sequence[str]) -> bool:
    """Whether these are the columns of a forecast or a backtest, which are not observations."""
    if "agent_id" not in header or "horizon" not in header:
        return False
    markers = ("last_seen", "probability", "constant_velocity")
    has_marker = any(name.startswith("radius_") or name in markers for name in header)
    return has_marker or header[header.index("horizon") - 1] == "t"
