"""Output files that appear whole, and together, or not at all."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from .errors import BackendError, InputError


class Outputs:
    """Write to the paths that `stage` gives. They move into place when the `with` block ends without an error."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs = list(inputs)
        self._staging: dict[Path, Path] = {}
        self.written: list[Path] = []

    def stage(self, path: Path) -> Path:
        """Where to write `path`. Files that are written beside the staged one are delivered beside it too."""
        self._refuse_unwritable(path)
        if path.parent not in self._staging:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._staging[path.parent] = Path(tempfile.mkdtemp(prefix=".onnx2trtplug-", dir=path.parent))
            except OSError as error:
                raise InputError(f"Cannot write in {path.parent}: {error.strerror}. Choose another folder.") from error
        return self._staging[path.parent] / path.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is None:
                moves = {
                    file: to / file.name for to, staged in self._staging.items() for file in sorted(staged.iterdir())
                }
                for destination in moves.values():
                    self._refuse_unwritable(destination)
                self.written = [file.replace(destination) for file, destination in moves.items()]
            elif isinstance(error, OSError):
                raise BackendError(f"Nothing was written: {error}. Check free space and permissions.") from error
        finally:
            for staged in self._staging.values():
                shutil.rmtree(staged, ignore_errors=True)

    def _refuse_unwritable(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Give the name of a file to write.")
        if path.exists() and any(path.samefile(source) for source in self._inputs):
            raise InputError(f"{path} is an input of this run, and would be overwritten. Choose another output.")
