"""The commands `convert` and `rewrite`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Error, InputError
from ..options import Options
from .settings import ModelArgument, Settings, takes
from .terminal import clear_progress, print_error, print_rows

if TYPE_CHECKING:
    from ..jobs.job import Job
    from ..report import Report

_log = logging.getLogger(__name__)
_REPORTS = ("report", "summary")


@takes("rules", "plugins", "precision", "shapes", "checks", "build")
def convert(
    settings: Settings,
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL]...", help="ONNX files; by default those of the config file.", readable=False),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="ENGINE", help="By default MODEL with .engine.")
    ] = None,
) -> None:
    """Replace subgraphs with plugins, and build an engine."""
    from ..jobs.job import Job

    entries = [entry for model in models or () for entry in settings.config.entries_for(model)]
    if not (entries := entries or settings.config.models):
        raise InputError("Name a model, as in `onnx2trtplug convert model.onnx`, or list some in onnx2trtplug.toml.")
    if output is not None and len(entries) > 1:
        raise InputError("-o names one engine, and there are several. Give each an output in the config file.")
    if models and len(entries) == 1:
        options = Options.of(settings.merged(entries[0]))
        _show(Job(models[0], output or entries[0].get("output"), options, build=True).run(), settings)
    else:
        jobs = [Job(e["model"], output or e.get("output"), _own_options(settings, e), build=True) for e in entries]
        _convert_several(jobs, settings)


@takes("rules", "plugins", "precision", "shapes", "checks")
def rewrite(
    settings: Settings,
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
) -> None:
    """Replace subgraphs with plugin nodes, and write the model as ONNX. Needs no TensorRT."""
    from ..jobs.job import Job

    _show(Job(model, output, settings.options(model), build=False).run(), settings)


def _own_options(settings: Settings, entry: dict[str, Any]) -> Options:
    """A report that is not the entry's own covers all the models."""
    return Options.of(settings.merged(entry) | {name: entry.get(name) for name in _REPORTS})


def _convert_several(jobs: list[Job], settings: Settings) -> None:
    from ..jobs.job import run_jobs

    def finished(job: Job, error: Error | None) -> None:
        if error is None:
            _show(job.report, settings)
        else:
            _log.debug("The error came from here:", exc_info=error)
            clear_progress()
            print_error(error, about=f"{job.model}: ")

    options = settings.options()
    if failures := [
        report.error for report in run_jobs(jobs, options.report, options.summary, finished) if report.error
    ]:
        typer.echo(f"{len(failures)} of {len(jobs)} models failed.", err=True)
        raise typer.Exit(max(failure.exit_status for failure in failures))


def _show(report: Report, settings: Settings) -> None:
    from ..jobs.summary import summarize

    clear_progress()
    if not settings.quiet:
        verb, source = "Converted" if report.engine else "Rewrote", ", from the cache" if report.cached else ""
        print_rows(summarize(report), f"{verb} {report.model} in {report.seconds:.1f} s{source}")
