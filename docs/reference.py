"""Writes reference.md from the plugins and rules themselves. Run it as `python -m docs.reference`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from onnx2trtplug.definitions import describe_plugins
from onnx2trtplug.language import Rule, read_rules
from onnx2trtplug.plugin_api.registry import load_plugins
from onnx2trtplug.sdk import Plugin
from onnx2trtplug.system.paths import BUILTIN_RULES

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Plugins and rules

`python -m docs.reference` writes this page from `plugins/` and `rules/`. Turn a rule on with `--rule NAME`, and off
with `--skip-rule NAME`. A model that already holds a node with a plugin's name and fields converts as it is.
"""


def page() -> str:
    registry = load_plugins()
    rules = list(read_rules([], registry).values())
    lines = [INTRODUCTION, "## Rules", "", "| Rule | Finds | Plugin | By default |", "| --- | --- | --- | --- |"]
    for rule in sorted(rules, key=lambda rule: bool(rule.file.off_by_default)):
        usual = "only if the builder fails without it" if rule.file.last_resort else "on"
        default = f"off: {rule.file.off_by_default}" if rule.file.off_by_default else usual
        plugins = ", ".join(f"[{name}](#{name.lower()})" for name in rule.plugins)
        link = f"[`{rule.name}`](../rules/{rule.place.path.relative_to(BUILTIN_RULES)})"
        lines.append(_row(link, rule.file.summary, plugins, default))
    for described in describe_plugins(registry):
        lines += _section(registry.plugins[described["name"], described["version"]], described["fields"], rules)
    return "\n".join(lines) + "\n"


def _section(plugin: type[Plugin], types: dict[str, str], rules: list[Rule]) -> Iterator[str]:
    used_by = [rule for rule in rules if plugin.name in rule.plugins]
    yield from ("", f"## {plugin.name}", "", inspect.cleandoc(plugin.__doc__ or ""), "")
    names = ", ".join(f"`{rule.name}`" for rule in used_by)
    yield f'Version "{plugin.version}". Rules: {names or "none"}.'
    if settings := [f"`{r.name}.{name}={value}`" for r in used_by for name, value in r.parameters.items()]:
        yield f"Their parameters for `--set`, with defaults: {', '.join(settings)}."
    if plugin.model_fields:
        yield from ("", "| Field | Type | Default | Meaning |", "| --- | --- | --- | --- |")
    for name, field in plugin.model_fields.items():
        default = "required" if field.is_required() else f"`{field.get_default(call_default_factory=True)!r}`"
        yield _row(f"`{name}`", types[name], default, field.description or "")


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
