"""Parses columns of cells as numbers or labels. A column's index holds its row numbers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from wfb_jax.errors import WfbError
from wfb_jax.tracks.labels import Labels

Columns = Mapping[str, pd.Series]
MAX_MAGNITUDE = 1e30
_DECIMAL_SAMPLE_SIZE = 50_000
# Arrow-backed text with NaN for missing values, which is the `str` dtype of pandas 3.
TEXT = (
    pd.StringDtype("pyarrow_numpy")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=np.nan)
)
MISSING_WORDS = ("", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none")
_NUMBER = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_NUMBER_WITH_ANY_MARK = re.compile(r"[+\-−]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_TRAILING_ZEROS = re.compile(r"^(-?[0-9]+)\.0+$")
# The start of a cell that a spreadsheet would evaluate, unless it is a signed number. An apostrophe
# escapes it. Leading apostrophes are included, so that escaping is reversible.
FORMULA = re.compile(r"(?![+-][0-9]+(\.[0-9]+)?\Z)'*[=+\-@\t\r]")
_ESCAPE = re.compile(rf"\A'(?={FORMULA.pattern})")


def raise_cell_error(
    column: pd.Series, is_invalid: Bool[np.ndarray, " rows"] | pd.Series, problem: str
) -> NoReturn:
    """Raises an error that names the first invalid cell."""
    index = int(np.argmax(np.asarray(is_invalid)))
    cell = str(column.iloc[index])[:40]
    raise WfbError(f"row {column.index[index]}, column {column.name!r}: {cell!r} {problem}")


def strip_cells(column: pd.Series) -> pd.Series:
    """Returns the cells as text without surrounding space. Words such as `n/a` become NaN."""
    text = column.astype(TEXT).str.strip()
    return text.mask(text.str.lower().isin(MISSING_WORDS))


def parse_numbers(column: pd.Series, decimal: str | None = None) -> Float[np.ndarray, " rows"]:
    """Parses numbers, with NaN for empty and infinite cells. Any other text is an error."""
    if column.dtype.kind in "mM":
        raise_cell_error(column, column.notna(), "is not a number. Choose another column.")
    values = None if decimal == "comma" and column.dtype.kind == "O" else _cast_to_float(column)
    if values is None:
        text = strip_cells(column).str.lower().str.replace("−", "-")
        if decimal == "comma":  # a point would be a thousands separator, which is refused
            text = text.str.replace(".", "?", regex=False).str.replace(",", ".")
        if (is_invalid := text.notna() & ~text.str.fullmatch(_NUMBER, na=False)).any():
            has_mark = decimal or "," in text[is_invalid].iloc[0]
            mark = f" with a decimal {decimal or 'point'} (see --decimal)" if has_mark else ""
            raise_cell_error(column, is_invalid, f"is not a number{mark}. Fix or clear that cell.")
        values = text.astype(np.float64).to_numpy()
    if not np.count_nonzero(is_large := np.abs(values) > MAX_MAGNITUDE):
        return values
    if (is_invalid := is_large & np.isfinite(values)).any():
        raise_cell_error(column, is_invalid, f"exceeds the limit of {MAX_MAGNITUDE:g}.")
    return np.where(is_large, np.nan, values)


def infer_decimal_mark(columns: Iterable[pd.Series], default: str | None = None) -> str | None:
    """Returns "comma" if the numbers have decimal commas. Only `default` can resolve 1,234."""
    ambiguous = None
    for column in columns:
        if column.dtype.kind != "O" or column.dtype != TEXT:
            continue
        # A comma that the sample lacks is refused later, with advice to give --decimal.
        sample = column.iloc[:: len(column) // _DECIMAL_SAMPLE_SIZE + 1]
        if not (has_comma := sample.str.contains(",", regex=False, na=False)).any():
            continue
        commas = sample[has_comma].str.strip()
        commas = commas[commas.str.fullmatch(r"[+\-−]?\d*,\d+([eE][+-]?\d+)?")]
        if not commas.str.fullmatch(r"[+\-−]?[1-9]\d{0,2},\d{3}").all():
            return "comma"
        ambiguous = commas if len(commas) else ambiguous
    if ambiguous is not None and not default:
        remedy = "Give --decimal comma, or remove the thousands separators."
        problem = f"may have a decimal or a thousands comma. {remedy}"
        raise_cell_error(ambiguous, ambiguous.notna(), problem)
    return None if ambiguous is None else default


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    return _NUMBER_WITH_ANY_MARK.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    """Returns the value of a cell that satisfies `is_number`."""
    return float(cell.replace(",", ".").replace("−", "-"))


def parse_categories(column: pd.Series, *, is_escaped: bool = False) -> np.ndarray:
    """Returns an object array of text, with None where empty. 60, 60.0 and "60" are equal."""
    codes, distinct = column.factorize()
    texts = [_ESCAPE.sub("", text) for text in distinct] if is_escaped else map(str, distinct)
    cleaned = [_TRAILING_ZEROS.sub(r"\1", text.strip()) or None for text in texts]
    return np.array([*cleaned, None], object)[codes]


def parse_integer_labels(column: pd.Series) -> pd.Series:
    """Parses the ids of formats that may write 7 as 7.0 or 7e0."""
    values = parse_numbers(column)
    if (is_invalid := (values % 1 > 0) | (np.abs(values) > 2**53)).any():
        raise_cell_error(column, is_invalid, "is not an integer id. Check --format.")
    return to_text(pa.array(values, from_pandas=True).cast(pa.int64())).set_axis(column.index)


def parse_labels(column: pd.Series, label_format: str) -> Labels:
    """Encodes ids or sources. `label_format` is as in `RawTable`."""
    labels = Labels.from_series(column)
    if label_format == "native":
        return labels
    values = labels.values
    if values.dtype.kind == "f":  # integers that were stored beside missing values
        values = pd.Series(values).convert_dtypes()
    texts = values.astype(TEXT).tolist()
    if label_format == "text":  # an accent may be one code point or two
        texts = [unicodedata.normalize("NFC", text.strip()) for text in texts]
    if label_format != "exact":
        texts = [_ESCAPE.sub("", text) for text in texts]
    cleaned = Labels.from_series(pd.Series([text or None for text in texts], dtype=TEXT))
    return Labels(np.append(cleaned.codes, -1)[labels.codes], cleaned.values)


def to_text(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Converts an Arrow column to `TEXT`."""
    return values.cast(pa.large_string()).to_pandas(types_mapper=lambda _: TEXT)


def _cast_to_float(column: pd.Series) -> Float[np.ndarray, " rows"] | None:
    """The fast path for clean columns. Returns None if any cell needs more care."""
    if column.dtype.kind in "iuf":
        return np.asarray(column.array, np.float64)
    try:
        return np.asarray(pa.array(column).cast(pa.float64(), safe=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None
