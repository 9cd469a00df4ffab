"""Finds the radii among the columns of a forecast."""

import re

import pandas as pd


def find_radius_levels(table: pd.DataFrame) -> dict[str, float]:
    """Returns the percentage of each column such as `radius_90`, in ascending order."""
    matches = (re.fullmatch(r"radius_(\d+(\.\d+)?)", str(name)) for name in table.columns)
    levels = {match[0]: float(match[1]) for match in matches if match}
    return dict(sorted(levels.items(), key=lambda item: item[1]))
