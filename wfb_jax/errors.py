"""The exception that the project raises for invalid input."""

from collections.abc import Collection


class WfbError(ValueError):
    """Invalid input. The message names the cause and the remedy, and commands print it as is."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raises an error that lists `choices` unless `value` is one of them."""
    if value not in choices:
        raise WfbError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
