"""The public series of the benchmark `series`, as tables with a date `t` and value columns."""

import io

import numpy as np
import pandas as pd

from data_prep.published import GITHUB, PublishedFiles, read_files
from wfb_jax.errors import check_choice

_UTIDE_URL = f"{GITHUB}/wesleybowman/UTide/8fabe121752bc317931472a10a42e306715106de"
_TIDES = PublishedFiles.from_urls(
    "tides",
    {
        "can1998.dtf": f"{_UTIDE_URL}/notebooks/can1998.dtf",
        "HNL2010.asc": f"{_UTIDE_URL}/tests/data/HNL2010.asc",
    },
    "26623f2380a9d82a5454b790a18ceb9c933b01432ffdf9084c95b96029ff8717",
)
_BEIJING_URL = f"{GITHUB}/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f"
_BEIJING = PublishedFiles.from_urls(
    "beijing",
    {"pollution.csv": f"{_BEIJING_URL}/pollution.csv"},
    "8be1805c55b668b211dce1e096dc2f3b0952008a41191a1d8cf4c90fd779b446",
)
_MISSING_FLAG = 2


def load_series(name: str) -> pd.DataFrame:
    """Returns the named series, in ascending order of `t`. Missing cells are NaN."""
    check_choice("series", name, SERIES)
    return SERIES[name]().reset_index(drop=True)


def _load_canadian_tide() -> pd.DataFrame:
    """Hourly sea level in 1998, in metres."""
    seconds, *_, height, flag = np.loadtxt(io.BytesIO(read_files(_TIDES)["can1998.dtf"])).T
    times = pd.to_datetime(seconds, unit="s", origin="1998-01-01")
    return pd.DataFrame({"t": times, "height": height})[flag != _MISSING_FLAG]


def _load_honolulu_tide() -> pd.DataFrame:
    """Hourly sea level in 2010, in metres. The file has days since 1700, and millimetres."""
    days, height = np.loadtxt(io.BytesIO(read_files(_TIDES)["HNL2010.asc"])).T
    times = np.datetime64("1700-01-01", "s") + np.rint(days * 24).astype("timedelta64[h]")
    return pd.DataFrame({"t": times, "height": height / 1000})


def _load_co2() -> pd.DataFrame:
    """Weekly carbon dioxide at Mauna Loa, in parts per million."""
    from statsmodels.datasets import co2

    return co2.load_pandas().data.dropna().reset_index(names="t")


def _load_el_nino() -> pd.DataFrame:
    """Monthly sea surface temperature of the Niño 1+2 region, in degrees Celsius."""
    from statsmodels.datasets import elnino

    years = elnino.load_pandas().data.set_index("YEAR")
    times = pd.date_range(f"{years.index[0]:.0f}-01-01", periods=years.size, freq="MS")
    return pd.DataFrame({"t": times, "temperature": years.to_numpy().ravel()})


def _load_beijing() -> pd.DataFrame:
    """Hourly particulate matter and weather, from 2010 to 2014."""
    table = pd.read_csv(io.BytesIO(read_files(_BEIJING)["pollution.csv"]))
    values = table[["TEMP", "PRES", "DEWP", "pm2.5", "Iws", "Is", "Ir"]].astype(float)
    values.insert(0, "t", pd.to_datetime(table[["year", "month", "day", "hour"]]))
    return values


SERIES = {
    "canadian_tide": _load_canadian_tide,
    "honolulu_tide": _load_honolulu_tide,
    "co2": _load_co2,
    "el_nino": _load_el_nino,
    "beijing": _load_beijing,
}
