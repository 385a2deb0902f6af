"""Hands a lowered model to TensorRT, and checks what it made of it."""

from __future__ import annotations

import logging
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import report
from ..errors import BackendError, InputError
from ..graph import Model, Node, save, schemas
from ..graph.data_sizes import is_like_a_shape
from ..lowering import CREATOR, Lowering
from ..options import Options
from ..plugin_api.registry import Creator, Registry
from ..profiles.defaults import complete_ranges, dimension_ranges, input_bounds, range_advice
from ..profiles.describing import describe_profiles
from ..profiles.ports import Bounds
from ..profiles.requests import Ranges, Requests, refuse_unusable_inputs
from ..system.outputs import Outputs, scratch_folder
from ..system.paths import RUNTIME_LIBRARY, is_python, runtime_library
from .backends import FULL, PORTABLE_TARGETS, RTX
from .diagnosis import Advice, Diagnosis, is_about_shapes, plain
from .lengths import data_input_sets, taken_as_data
from .messages import BuildRequest, Built, Parsed, Port
from .misreadings import creator_of, is_mistaken_for_built_in, refuse_undeclared_attributes
from .process import TensorRT
from .shared_sizes import hide_shared_sizes
from .size_bounds import with_higher_bounds
from .workspace_bounds import bound_refused_workspaces

_log = logging.getLogger(__name__)
_ROUTINE = re.compile(
    r"Make sure (input|output) .* has Int64 binding|Converting conv \w+ scales to fp32|A node named .* already exists"
    r"|Was not able to infer kOPT value"
)
_INCONSISTENT = "not self-consistent"


class Build:
    def __init__(
        self,
        tensorrt: TensorRT,
        options: Options,
        outputs: Outputs,
        engine: Path,
        advise: Advice,
        last_resort: Callable[[], bool],
    ) -> None:
        """`last_resort` is called if the builder fails. It returns whether it has changed the model for another try."""
        self._advise, self._last_resort = advise, last_resort
        self._tensorrt, self._options, self._outputs, self._engine = tensorrt, options, outputs, engine
        self._reworded: dict[str, str] = {}
        """Maps a warning from a failed build to the text that the user sees in its place."""

    def run(
        self,
        model: Model,
        lowering: Lowering,
        requests: Sequence[Requests],
        registry: Registry,
        record: report.Report,
    ) -> None:
        """Stage the engine and all that goes beside it, and fill in the record's `shapes`, `engine` and `warnings`."""
        creators = {node: found for node in model.nodes() if (found := creator_of(node, registry))}
        self._refuse_old_interface(creators)
        # A model that --save-onnx wrote has such nodes from the start.
        ours = [node for node in model.nodes() if node.op == CREATOR and node not in creators]
        libraries = self._libraries(with_ours=bool(ours))
        with scratch_folder(self._outputs.stage(self._engine).parent) as scratch:
            parsed = self._parse(model, requests, scratch)
            self._count_plugin_layers(parsed, [*creators, *ours])
            embed = list(libraries) if self._options.embed_plugins else []
            failures: list[InputError | BackendError] = []
            for lengths in data_input_sets(model, requests, parsed.inputs):
                try:
                    with taken_as_data(lengths):
                        parsed = self._parse(model, requests, scratch) if lengths or failures else parsed
                        profiles = complete_ranges(model, requests, parsed.inputs)
                        record.shapes = describe_profiles(model, profiles, requests, parsed.inputs)
                        self._build(model, lowering, profiles, parsed, embed, scratch)
                    break
                except (InputError, BackendError) as failure:
                    failures.append(failure)
            else:
                raise failures[0]
        for data in lowering.files:
            data.write(self._beside_engine(data.name))
        if ours:
            shutil.copy(RUNTIME_LIBRARY, self._beside_engine(RUNTIME_LIBRARY.name))
        record.warnings += self._warnings(model, profiles)
        if len(ours) > lowering.nodes:
            record.warnings.append(
                "The model came with compiled plugin layers, which keep the targets, types and data file of the run "
                "that wrote it. To change those, convert the original model."
            )
        backend = self._tensorrt.backend
        record.engine = report.Engine(
            path=str(self._engine),
            backend=backend.name,
            backend_version=self._tensorrt.call("version"),
            targets=list(backend.targets),
            runs_on_newer_gpus=self._is_portable(),
            kernels_run_on=lowering.runs_on,
            plugin_layers=parsed.plugin_layers,
            # Lowering has counted the wait for each long list, but took the short ones for shapes.
            host_waits=lowering.host_waits + sum(map(is_like_a_shape, lengths)),
            libraries=list(libraries.values()),
            data_files=[str(self._engine.with_name(data.name)) for data in lowering.files],
            inputs=_describe_ports(parsed.inputs),
            outputs=_describe_ports(parsed.outputs),
        )

    def _is_portable(self) -> bool:
        return self._tensorrt.backend.name == RTX and self._tensorrt.backend.targets == PORTABLE_TARGETS

    def _beside_engine(self, name: str) -> Path:
        self._outputs.claim(self._engine.with_name(name))
        return self._outputs.stage(self._engine.with_name(name))

    def _refuse_old_interface(self, creators: dict[Node, Creator]) -> None:
        old = {f"{c.name} of {c.library}": None for c in creators.values() if c.interface != "IPluginV3"}
        if old and self._tensorrt.backend.name == RTX:
            raise BackendError(
                f"TensorRT-RTX takes only IPluginV3 plugins, and the model uses the IPluginV2 plugin {', '.join(old)}. "
                f"Full TensorRT still takes it: use --backend {FULL} on a machine with the GPU, or port the plugin."
            )

    def _libraries(self, with_ours: bool) -> dict[Path, report.Library]:
        """Return the libraries that the engine needs, and how each must be loaded."""
        loaded = dict(self._tensorrt.libraries)
        if with_ours:
            self._tensorrt.call("load", runtime_library(), doing="loading the runtime library")
            loaded = {RUNTIME_LIBRARY: True, **loaded}
        libraries = {}
        for path, embeddable in loaded.items():
            if self._options.embed_plugins and not embeddable:
                raise InputError(
                    f"{path} cannot be stored in an engine: only a library that leaves registering to getCreators "
                    "can. Drop --embed-plugins, and load it before the engine."
                )
            loading: report.Loading = "python" if is_python(path) else "static"
            if embeddable:
                loading = "embedded" if self._options.embed_plugins else "dynamic"
            shipped = self._engine.with_name(path.name) if path is RUNTIME_LIBRARY else path
            libraries[path] = report.Library(path=str(shipped), loading=loading)
        return libraries

    def _parse(self, model: Model, requests: Sequence[Requests], scratch: Path) -> Parsed:
        refuse_unusable_inputs(model)
        _log.info("Parsing with %s", self._tensorrt.title)
        save(model, scratch / "model.onnx", external=True)
        parsed: Parsed = self._tensorrt.call("parse", scratch / "model.onnx", doing="parsing the model")
        logged = self._tensorrt.errors
        custom = [node for node in model.nodes() if node.domain or node.op not in schemas.operator_names()]
        ops = sorted({node.op for node in custom})
        built_in, creators = self._tensorrt.call("built_in", ops), self._tensorrt.call("creators", ops)
        refuse_undeclared_attributes(custom, built_in, creators)
        if parsed.refusals or any(is_mistaken_for_built_in(node, built_in, creators) for node in custom):
            profiles = dimension_ranges(model, requests)
            diagnosis = Diagnosis(self._tensorrt, model, profiles, self._request([], []), scratch, self._advise)
            raise diagnosis.of_parsing(parsed.refusals, logged)
        return parsed

    def _count_plugin_layers(self, parsed: Parsed, wanted: Sequence[Node]) -> None:
        """Older parsers always prefer their own operator to a plugin of the same name, and do not say so."""
        if parsed.plugin_layers < len(wanted):
            taken = self._tensorrt.call("built_in", [node.op for node in wanted])
            why = f" It has its own op {', '.join(sorted(taken))}: give the plugin another name." if taken else ""
            raise BackendError(
                f"{self._tensorrt.title} made {parsed.plugin_layers} plugin layers of {len(wanted)} plugin nodes.{why}"
            )

    def _request(self, bounds: list[dict[str, Bounds]], embed: list[Path]) -> BuildRequest:
        options, backend = self._options, self._tensorrt.backend
        timings = options.timing_cache
        return BuildRequest(
            engine=self._outputs.stage(self._engine),
            profiles=bounds,
            targets=() if backend.name == FULL or self._is_portable() else backend.targets,
            embed=[path.resolve() for path in embed],
            workspace=options.workspace_bytes(),
            optimization_level=options.optimization_level,
            tf32=options.tf32,
            timings=None if timings is None else timings.read_bytes() if timings.exists() else b"",
        )

    def _build(
        self,
        model: Model,
        lowering: Lowering,
        profiles: Sequence[Ranges],
        parsed: Parsed,
        embed: list[Path],
        scratch: Path,
    ) -> None:
        _log.info("Building the engine")
        request = self._request([input_bounds(model, ranges, parsed.inputs) for ranges in profiles], embed)

        def attempt(has_changed: bool) -> Built:
            if has_changed:
                save(model, scratch / "model.onnx", external=True)
                self._tensorrt.call("parse", scratch / "model.onnx", doing="parsing the model")
            built: Built = self._tensorrt.call("build", request, doing="building the engine")
            return built

        def with_best_bounds(has_changed: bool) -> Built:
            for _ in with_higher_bounds(model, lowering.with_workspace) if self._tensorrt.backend.name == RTX else ():
                if (built := attempt(has_changed := True)).succeeded:
                    return built
            return attempt(has_changed)

        built = with_best_bounds(has_changed=False)
        if not built.succeeded and hide_shared_sizes(model, self._tensorrt.errors):
            built = with_best_bounds(has_changed=True)
        remedies = bound_refused_workspaces(model, lowering.with_workspace, profiles, self._tensorrt.warnings)
        while not built.succeeded and (remedy := next(remedies, None)):
            warning, new_limit = remedy
            self._reworded[warning] = new_limit
            built = with_best_bounds(has_changed=True)
        if not built.succeeded and not is_about_shapes(self._tensorrt.errors) and self._last_resort():
            built = with_best_bounds(has_changed=True)
        if not built.succeeded:
            raise Diagnosis(self._tensorrt, model, profiles, request, scratch, self._advise).of_building()
        if (timings := self._options.timing_cache) is not None and built.timings is not None:
            self._outputs.stage(timings).write_bytes(built.timings)

    def _warnings(self, model: Model, profiles: Sequence[Ranges]) -> list[str]:
        unusual = [text for text in self._tensorrt.warnings if not _ROUTINE.search(text)]
        warnings = [plain(self._reworded.get(text, text)) for text in unusual]
        if self._options.timing_cache and self._tensorrt.backend.name == RTX:
            warnings = [text for text in warnings if "timing cache" not in text]
            warnings.append("TensorRT-RTX times no kernels as it builds, so --timing-cache has no effect on it.")
        if any(_INCONSISTENT in text for text in warnings):
            warnings.append(f"The engine will not run at every size in its ranges. {range_advice(model, profiles)}")
        return list(dict.fromkeys(warnings))


def _describe_ports(ports: Sequence[Port]) -> dict[str, report.Port]:
    return {port.name: report.Port(dtype=port.dtype, shape=list(port.shape)) for port in ports}
