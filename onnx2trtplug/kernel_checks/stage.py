"""Finds the nodes of a model whose kernels need checking, and checks each distinct one."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import Unsupported
from ..graph import Model, Node
from ..plugin_api.plugin import Plugin
from ..plugin_api.registry import plugin_code
from ..profiles.requests import Requests
from ..report import KernelCheck
from ..system.driver import gpu_architecture
from ..system.paths import BUILTIN_PLUGINS

if TYPE_CHECKING:
    from ..lowering.configurations import Choices
    from .cases import Subject
    from .model_sizes import ModelSizes

DEFAULT_TARGETS = (80,)
_log = logging.getLogger(__name__)


def check_kernels(
    model: Model,
    requests: Sequence[Requests],
    targets: Sequence[int] = DEFAULT_TARGETS,
    enabled: bool = True,
    also: Collection[str] = (),
) -> list[KernelCheck]:
    """Return a record for each distinct use of a plugin that is not built in, up to the first that is wrong.

    `requests` is what `apply_shape_options` returned. If the check is not `enabled`, the records say so. If this
    machine's GPU is a target, a node with an autotuned kernel is also given its fastest configuration.
    `also` names built-in plugins that are to be checked too.
    """
    nodes = [node for node in model.nodes() if node.plugin and (node.op in also or not _is_builtin(node.plugin))]
    if not nodes:
        return []

    from ..lowering.configurations import with_choices
    from .cases import Subject
    from .model_sizes import ModelSizes
    from .passes import identity

    sizes = ModelSizes(model, requests, nodes)
    checks: dict[object, KernelCheck] = {}
    choices: dict[object, Choices] = {}
    for node in nodes:
        assert node.plugin is not None
        try:
            with plugin_code(node.plugin):
                subject = Subject(node.plugin, node.input_specs(), targets)
                key = identity(subject), sizes.ranges_at(node)
        except Unsupported as error:
            checks[node] = _unchecked(node, str(error))
            continue
        if key in checks:
            checks[key].nodes += 1
        else:
            checks[key], choices[key] = _check_and_tune(node, subject, sizes, enabled)
        if checks[key].failure:
            break
        if choices[key]:
            node.plugin = with_choices(node.plugin, choices[key])
    return list(checks.values())


def _check_and_tune(node: Node, subject: Subject, sizes: ModelSizes, enabled: bool) -> tuple[KernelCheck, Choices]:
    """A kernel is checked before it is timed, since a wrong one can break the GPU's context, and again afterwards."""
    from ..lowering.configurations import with_choices
    from .cases import Subject
    from .checking import check_subject
    from .tuning import describe_choices, tune

    def check(subject: Subject) -> KernelCheck:
        if not enabled:
            return _unchecked(node, "checks are off")
        _log.info("Checking the kernel of %s", node.label)
        return check_subject(subject, sizes.profiles, node.label, sizes.can_occur)

    record, timed_on = check(subject), None
    choices: Choices = {}
    if subject.is_autotuned and not record.failure and gpu_architecture() in subject.targets:
        _log.info("Timing the configurations of %s", node.label)
        if tuned := tune(subject, sizes.profiles[0]):
            choices, timed_on = tuned
            if any(subject.run.launches[at].configuration != chosen for at, chosen in choices.items()):
                subject = Subject(with_choices(subject.plugin, choices), subject.specs, subject.targets)
                record = check(subject)
    record.configurations = describe_choices(subject, timed_on)
    return record, choices


def _is_builtin(plugin: Plugin) -> bool:
    return Path(inspect.getfile(type(plugin))).resolve().is_relative_to(BUILTIN_PLUGINS.resolve())


def _unchecked(node: Node, reason: str) -> KernelCheck:
    return KernelCheck(plugin=node.op, node=node.label, unchecked=reason)
