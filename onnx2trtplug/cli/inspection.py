"""The commands `plugins list` and `doctor`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from .settings import Settings, takes
from .terminal import clear_progress, print_rows

plugins = typer.Typer(no_args_is_help=True, help="Show the plugins that rules can use.")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@plugins.command("list")
@takes("plugins")
def list_plugins(settings: Settings, as_json: JsonOption = False) -> None:
    """List the built-in plugins, and those of --plugin."""
    from ..definitions import describe_plugins, load_registry

    found = describe_plugins(load_registry(settings.options()))
    clear_progress()
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    rows = {}
    for plugin in found:
        title = f"{plugin['namespace']}{'::' * bool(plugin['namespace'])}{plugin['name']} v{plugin['version']}"
        fields = ", ".join(f"{name}: {kind}" for name, kind in plugin["fields"].items())
        rows[title] = [plugin["summary"], *[f"({fields})"] * bool(fields)]
    print_rows(rows)


@takes("plugins")
def doctor(settings: Settings, as_json: JsonOption = False) -> None:
    """Show what is installed, and try a small conversion."""
    from ..jobs.doctor import examine

    findings = examine(settings.options())
    clear_progress()
    if as_json:
        typer.echo(json.dumps([vars(finding) for finding in findings], indent=2))
    else:
        print_rows({f.subject: (f.detail if f.ok else f"PROBLEM: {f.detail}").splitlines() for f in findings})
    if not all(finding.ok for finding in findings):
        raise typer.Exit(3)
