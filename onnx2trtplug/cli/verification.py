"""The command `verify`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import api
from ..errors import CheckError, Error, InputError, as_error
from ..kernel_checks.verdicts import describe_checks, raise_first_failure
from .inspection import JsonOption
from .settings import ModelsArgument, Settings, takes
from .terminal import clear_progress, print_error, print_rows

if TYPE_CHECKING:
    from ..verification import Level, Verification

_LEVELS = {
    "source": "Before the edit",
    "reference": "NumPy references",
    "interpreter": "Interpreted kernels",
    "kernels": "GPU kernels",
    "engine": "Engine",
}
_SHOWN = 5


# It takes the options of `convert` that decide what is built, so that a CI job can give both the same arguments.
@takes("rules", "plugins", "precision", "shapes", "expectations", "build")
def verify(
    settings: Settings,
    models: ModelsArgument = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="An array for each input; by default they are generated.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="ORIGINAL", help="Also compare MODEL with the file that it was edited from.")
    ] = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="The relative error allowed end to end.")] = None,
    interpret: Annotated[bool, typer.Option("--interpret", help="Also run the kernels' source on the CPU.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare the converted model with the original, by replacement and end to end."""
    entries = settings.entries(models, "verify")
    if (inputs or against) and len({entry["model"] for entry in entries}) > 1:
        raise InputError(f"--{'inputs' if inputs else 'against'} is for one model, and there are several. Name one.")

    def run(entry: dict[str, Any]) -> Verification:
        how: dict[str, Any] = {"against": against, "tolerance": tolerance, "interpret": interpret}
        return api.verify(entry["model"], inputs, **how, **settings.merged(entry))

    if models and len(entries) == 1:
        result = run(entries[0])
        clear_progress()
        if as_json:
            _print_json(asdict(result))
        elif not settings.quiet:
            print_rows(_rows(result))
        _raise_first_difference(result)
        return
    records, statuses = [], []
    for entry in entries:
        records.append({"model": str(entry["model"]), "error": None})
        try:
            result = run(entry)
            records[-1] |= asdict(result)
            clear_progress()
            if not as_json and not settings.quiet:
                print_rows(_rows(result), f"Verified {entry['model']}")
            _raise_first_difference(result)
        except Exception as error:  # a failing model does not stop the others
            failure: Error = as_error(error)
            clear_progress()
            print_error(failure, about=f"{entry['model']}: ")
            records[-1]["error"] = str(failure)
            statuses.append(failure.exit_status)
    if as_json:
        _print_json({"models": records})
    if statuses:
        typer.echo(f"{len(statuses)} of {len(entries)} models failed.", err=True)
        raise typer.Exit(max(statuses))


def _print_json(data: object) -> None:
    typer.echo(json.dumps(data, indent=2, default=lambda check: check.model_dump()))


def _rows(result: Verification) -> dict[str, list[str]]:
    matches = ", ".join(f"{name} {count}" for name, count in result.matches.items() if count)
    rows = {"Matches": [matches or "none"], "Inputs": [f"{name} {shape}" for name, shape in result.inputs.items()]}
    if result.kernels:
        rows["Kernels"] = describe_checks(result.kernels)
    return rows | {_LEVELS[level.name]: _level_lines(level) for level in result.levels}


def _raise_first_difference(result: Verification) -> None:
    raise_first_failure(result.kernels)
    if first := result.first_difference:
        what = f"The first replacement that differs is {first.rule} at {first.node}: " if first.rule else "The output "
        raise CheckError(f'{what}"{first.tensor}" {first.detail}.')


def _level_lines(level: Level) -> list[str]:
    if level.skipped:
        return [f"not run: {level.skipped}"]
    verdict = f"{len(level.differences)} differ" if level.differences else "all agree"
    lines = [f"compared {level.replacements} replacements and {level.outputs} outputs: {verdict}"]
    lines[0] += f" (largest relative error {level.largest_error:.1e})"
    if not (level.replacements or level.outputs):
        lines = ["compared nothing"]
    lines += [f"{milliseconds:.3f} ms {how}" for how, milliseconds in level.milliseconds.items()]
    lines += _some([f'differs: {each.rule or "output"} "{each.tensor}"' for each in level.differences])
    return lines + _some([f"unchecked: {text}" for text in level.unchecked])


def _some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more"]
