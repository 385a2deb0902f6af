"""The failures that users see. Each message names the cause and the remedy; each type has its exit status."""

import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The last kinds turn text around, and start a line that a GitHub runner would take for a command.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]|\n(?=[^\S\n]*::)")


class Error(Exception):
    """Base of every failure that is reported without a traceback."""

    exit_status = 3
    report: Any = None
    """From `convert` and `rewrite`: the `Report` of how far the run got."""


class CheckError(Error):
    """A check or an expectation failed."""

    exit_status = 1


class InputError(Error):
    """Bad usage, or a file that cannot be used."""

    exit_status = 2


class BackendError(Error):
    """TensorRT, Triton, the driver or the machine failed."""

    exit_status = 3


class Unsupported(Exception):
    """A rule or plugin does not apply here. The graph is left alone, and the message says why."""


def as_error(error: Exception) -> Error:
    """Whatever went wrong, as a failure that can be reported. The original stays as its cause."""
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        failure = BackendError("The machine ran out of memory.")
    else:
        failure = BackendError(f"Internal error: {type(error).__name__}: {error}. --verbose shows where it happened.")
    failure.__cause__ = error
    return failure


def without_controls(text: str) -> str:
    """Names come from users' files, and must not steer a terminal, a log or a page."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `word`: the nearest known names, or all of them if they are few."""
    import difflib

    names = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower(), names, n=3):
        return f" Did you mean {' or '.join(names[name] for name in near)}?"
    return f" Choose from: {', '.join(sorted(names.values()))}." if 0 < len(names) <= 12 else ""


def describe_failure(error: BaseException, file: Path) -> str:
    """An exception from a plugin's code as one line, with the last line of `file` that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    return f"{file}{f':{line}' if line else ''}: {type(error).__name__}: {error}"
