"""Terminal output and exit statuses, shared by all commands. Imports only the standard library."""

import io
import re
import signal
import sys
import threading
from collections.abc import Callable

from wfb_jax.errors import WfbError

# C0 and C1 control characters except newline, and the bidirectional overrides and isolates.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(message: str) -> str:
    r"""Replaces the characters that a terminal would interpret by their escape sequences.

    >>> print(escape_controls("tug\x1b[2J"))
    tug\x1b[2J
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], message)


def print_message(message: str, is_error: bool = False) -> None:
    """Prints `message`, which may contain ids, labels or file names from the user's data."""
    print(escape_controls(message), file=sys.stderr if is_error else sys.stdout, flush=True)


def run_with_error_handling(command: Callable[[], None], interrupt_hint: str) -> int:
    """Runs `command` and returns its exit status. Expected errors print one line to stderr.

    Args:
      command: the function to run.
      interrupt_hint: what to tell the user after Ctrl-C.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for encodings such as cp1252
    try:
        command()
    except WfbError as error:
        print_message(f"error: {error}", is_error=True)
        return 2
    except BrokenPipeError:
        return 1
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        print_message(f"error: {prefix}{error.strerror or error}. {remedy}", is_error=True)
        return 1
    except KeyboardInterrupt:
        print_message(f"\nInterrupted. {interrupt_hint}", is_error=True)
        return 128 + signal.SIGINT
    return 0


def install_sigterm_handler() -> None:
    """Makes SIGTERM unwind the stack, so that `finally` blocks delete their temporary files."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
