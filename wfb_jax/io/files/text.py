"""Reads a file as text, XML as elements, and delimited text as cells with row numbers."""

import codecs
import collections
import csv
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wfb_jax.errors import WfbError
from wfb_jax.io.files import compression
from wfb_jax.io.parse import names
from wfb_jax.io.parse.cells import TEXT
from wfb_jax.io.raw_table import NotTracksError
from wfb_jax.tracks.table import RowCounts

COMMENT = "#"
MAX_LINE_BYTES = 2**22
MAX_XML_DEPTH = 32
_HEAD_BYTES, _HEAD_ROW_COUNT, _MIN_HEAD_LINE_COUNT = 2**16, 200, 4
_DELIMITERS = "\t;|, "  # the first wins a tie; a space stands for any run of white space


@dataclasses.dataclass(frozen=True)
class Head:
    """The first rows of a text file.

    Attributes:
      width: the most common number of cells in a row.
      score: how well the delimiter fits, which is mainly the fraction of rows with that width.
    """

    delimiter: str
    width: int
    rows: list[list[str]]
    score: float

    @functools.cached_property
    def comment_count(self) -> int:
        """The number of leading rows that are comments or blank."""
        return len(list(itertools.takewhile(is_blank_or_comment, self.rows)))

    def get_names(self, index: int) -> list[str]:
        """Returns a row as column names. After a #, these are often separated by spaces."""
        cells = self.rows[index]
        if not cells or not cells[0].startswith(COMMENT):
            return cells
        cells = [cells[0].lstrip(COMMENT + " "), *cells[1:]]
        if len(cells) == 1:
            return cells[0].replace(",", " ").split()
        return cells[1:] if len(cells) > self.width and not cells[0] else cells


@dataclasses.dataclass
class File:
    """A file, compressed or not, or a directory that a format reads as a unit.

    Attributes:
      fallback_encoding: a model's encoding, which applies only to files that are not UTF-8.
    """

    path: Path
    encoding: str | None = None
    fallback_encoding: str | None = None

    @functools.cached_property
    def suffix(self) -> str:
        return compression.get_suffix(self.path)

    @functools.cached_property
    def content(self) -> bytes:
        """The uncompressed text in UTF-8, with no byte order mark and with LF or CRLF."""
        content, encoding = compression.read_bytes(self.path), self.encoding
        if self.fallback_encoding and not encoding:
            is_utf8 = b"\0" not in content and content.decode(errors="ignore").encode() == content
            encoding = None if is_utf8 else self.fallback_encoding
        if encoding:
            content = content.decode(encoding).encode()
        content = content.removeprefix(codecs.BOM_UTF8)
        return content if b"\n" in content[:MAX_LINE_BYTES] else content.replace(b"\r", b"\n")

    @functools.cached_property
    def head_text(self) -> str:
        """The first complete lines."""
        stream, lines = io.BytesIO(self.content), list[bytes]()
        while len(lines) < _HEAD_ROW_COUNT and (line := stream.readline(MAX_LINE_BYTES)):
            if len(line) == MAX_LINE_BYTES:
                raise WfbError(
                    f"a line exceeds the limit of {len(line) >> 20} MiB. Remove columns."
                )
            lines.append(line)
            if stream.tell() > _HEAD_BYTES and len(lines) >= _MIN_HEAD_LINE_COUNT:
                break
        text = b"".join(lines).decode()
        if "\0\0" in text or text.count("\0") > len(text) / 4:
            raise UnicodeError("it holds NUL characters")
        return text

    @functools.cached_property
    def head(self) -> Head:
        """The first rows, split at the delimiter that gives the most rows of one width."""
        text = self.head_text
        # The header of a track table shows its delimiter, whatever the ids contain.
        stated = [mark for mark in _DELIMITERS if text.startswith(mark.join(names.TRACK_TABLE))]
        heads = [_split_head(text, mark) for mark in stated or _DELIMITERS if mark in text]
        best = max(filter(None, heads), key=lambda head: head.score, default=None)
        if best is None:
            problem = "holds no separated values" if text.strip() else "is empty"
            raise NotTracksError(f"it {problem}.")
        return best


def read_cells(
    file: File, indices: list[int], *, width: int, skip: int, is_trusted: bool = False
) -> tuple[list[pd.Series], RowCounts]:
    """Reads the columns with these indices as text, after `skip` rows, and counts comments.

    Args:
      is_trusted: whether `write_table` wrote the file, so that it has no comments or stray quotes.
    """
    delimiter, content = file.head.delimiter, file.content
    del file.content  # frees the cached bytes when this function returns
    if delimiter == " ":
        content = _collapse_spaces(content.decode()).encode() + b"\n"
    skipped: dict[int, str] = {}  # the text of blank rows and comments, by row number
    invalid: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if is_blank_or_comment([text := row.text.strip(_DELIMITERS)]):
            skipped[row.number] = text
            return "skip"
        invalid.append(row)
        return "error"

    types = {str(index): pa.large_string() for index in (0, *indices)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # threads take more memory, and lose the numbers of rows
                block_size=MAX_LINE_BYTES,
                skip_rows=skip,
                column_names=list(map(str, range(width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnicodeError(str(error)) from error
        _check_quotes(content, delimiter, width)
        if not invalid:
            raise
        raise WfbError(
            f"row {invalid[0].number} has {invalid[0].actual_columns} cells where {width} are "
            f"expected: {invalid[0].text[:60]!r}. Fix or remove that row."
        ) from error
    end = skip + len(table) + len(skipped)
    if not is_trusted and b'"' in content and content.count(b"\n", 0, -1) >= end:
        _check_quotes(content, delimiter, width)
    del content
    cells = table.to_pandas(types_mapper=lambda _: TEXT)
    cells.index = pd.RangeIndex(skip + 1, end + 1).difference(np.array(list(skipped), int))
    is_comment = _mask_comments(cells["0"]) & (not is_trusted)
    is_kept = cells.notna().any(axis=1).to_numpy() & ~is_comment
    cells = cells if is_kept.all() else cells[is_kept]
    comment_count = int(is_comment.sum()) + sum(map(bool, skipped.values()))
    return [cells[str(index)] for index in indices], {"commented out (left out)": comment_count}


def iter_xml_elements(content: bytes, root: str, tags: Sequence[str]) -> Iterator[Element]:
    """Yields each element with one of `tags`, without namespaces, and then frees it."""
    if b"<!DOCTYPE" in content[:_HEAD_BYTES].replace(b"\0", b""):
        raise WfbError("a DOCTYPE is not allowed. Remove it.")
    depth = 0
    try:
        for event, element in iterparse(io.BytesIO(content), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth == 1 and event == "start" and (tag := element.tag.rpartition("}")[2]) != root:
                raise NotTracksError(f"it is XML with the root <{tag[:30]}>, not <{root}>.")
            if depth > MAX_XML_DEPTH:
                raise WfbError(f"its elements nest deeper than the limit of {MAX_XML_DEPTH}.")
            if event == "end" and element.tag.rpartition("}")[2] in tags:
                yield element
                element.clear()
    except (ParseError, LookupError) as error:
        raise WfbError(f"it is not valid XML ({error}).") from error


def is_blank_or_comment(row: list[str]) -> bool:
    """Whether a row is blank or starts with #."""
    return not any(row) or row[0].startswith(COMMENT)


def _split_head(text: str, delimiter: str) -> Head | None:
    """Returns None unless `delimiter` splits some row."""
    lines = io.StringIO(_collapse_spaces(text) if delimiter == " " else text, newline="")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    except csv.Error:  # a cell is too long with this delimiter
        return None
    if not (split := [row for row in rows if len(row) > 1 and any(row)]):
        return None
    widths = map(len, [row for row in split if not is_blank_or_comment(row)] or split)
    width, count = collections.Counter(widths).most_common(1)[0]
    # Titles and dates also contain spaces, so spaces must win clearly.
    return Head(delimiter, width, rows, count / len(rows) / (2 if delimiter == " " else 1))


def _mask_comments(first_cells: pd.Series) -> np.ndarray:
    """Marks the full-width rows that were commented out, as opposed to having an id such as #7."""
    mask = first_cells.str.startswith(COMMENT, na=False).to_numpy(bool, copy=True)
    if mask.any():
        rest = first_cells[mask].str[1:]
        is_comment = rest.str.match(r"\s") | rest.isin(first_cells[~mask].unique())
        mask[mask] = is_comment | (~rest.str.isdigit() & (mask.mean() < 0.5))
    return mask


def _check_quotes(content: bytes, delimiter: str, width: int) -> None:
    """Refuses a quoted cell that spans several complete rows, which a stray quote causes."""
    mark = delimiter.encode()
    pattern = rb'(?<![^\n%s])"[^"]*(?:""[^"]*)*"?' % re.escape(mark)
    for match in (match for match in re.finditer(pattern, content) if b"\n" in match[0]):
        start = content.rfind(b"\n", 0, match.start()) + 1
        lines = content[start : content.find(b"\n", match.end()) + 1 or None].split(b"\n", 9)
        if sum(line.count(mark) >= width - 1 for line in lines) > 1:
            number = content.count(b"\n", 0, start) + 1
            raise WfbError(
                f"line {number} opens a quote that swallows the following rows: "
                f"{lines[0][:60].decode(errors='replace')!r}. Close or remove that quote."
            )


def _collapse_spaces(text: str) -> str:
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))
