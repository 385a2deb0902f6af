"""The keys of a rule file. The same models check a file and give editors their JSON Schema."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema

from ..errors import suggest
from .source import Place, Text

FORMAT_VERSION = 1

Code = Annotated[
    Text,
    GetPydanticSchema(
        lambda *_: core_schema.is_instance_schema(Text), lambda *_: {"type": ["string", "number", "boolean"]}
    ),
]
Name = Annotated[Text, GetPydanticSchema(lambda *_: core_schema.is_instance_schema(Text), lambda *_: {})]
# Older versions of pydantic do not match a subclass of str, such as Text, against a Literal.
Backend = Annotated[Literal["tensorrt", "tensorrt-rtx"], BeforeValidator(str)]
_BACKEND_SCHEMA = {"enum": ["tensorrt", "tensorrt-rtx"]}
# Editors are told that one backend may be written without brackets, as the manual writes it.
Backends = Annotated[
    list[Backend], WithJsonSchema({"anyOf": [_BACKEND_SCHEMA, {"type": "array", "items": _BACKEND_SCHEMA}]})
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, data: Any) -> Any:
        """Keys may have any letter case, an empty key counts as absent, and a list of one may be written bare."""
        if not isinstance(data, dict):
            return data
        lowered = {key.lower(): value for key, value in data.items()}
        if len(lowered) < len(data):
            raise ValueError("a key is given twice, in different letter case")
        lists = {name for name, field in cls.model_fields.items() if field.default == []}
        given = {k: [v] if k in lists and _is_one_entry(k, v) else v for k, v in lowered.items() if v != ""}
        for key, form in ("operators", "{}"), ("check_ranges", "[{}]"):
            if isinstance(section := given.get(key), dict):
                given[key] = {name: _as_one_line(value, form) for name, value in section.items()}
        if isinstance(backends := given.get("backends"), list):
            given["backends"] = [name.lower() if isinstance(name, str) else name for name in backends]
        return given


def _as_one_line(value: Any, form: str) -> Any:
    """Return a YAML list of plain values as the text that it stands for."""
    if isinstance(value, list) and value and all(isinstance(item, Text) for item in value):
        return Text(form.format(", ".join(value)), value[0].place)
    return value


def _is_one_entry(key: str, value: Any) -> bool:
    return isinstance(value, dict if key == "leave_to_tensorrt" else str)


class Examples(_Section):
    match: list[Code] = Field(default=[], description="Models in ONNX text that the rule must match.")
    no_match: list[Code] = Field(default=[], description="Models in ONNX text that the rule must leave alone.")


class Leave(_Section):
    when: Code = Field(description="A condition on the match.")
    because: str = Field(min_length=1, description="What the summary gives as the reason.")


class VariantSection(_Section):
    summary: str = Field(default="", description="What this finds, in one line.")
    match: dict[Name, Code] = Field(default={}, description="Each name and the pattern that computes it.")
    let: dict[Name, Code] = Field(default={}, description="Values computed from what was matched.")
    where: list[Code] = Field(default=[], description="Conditions, all of which must hold.")
    replace: dict[Name, Code] = Field(default={}, description="What computes the matched names instead.")
    backends: Backends = Field(
        default=[], description="The backends that need this; by default all. The others use it only if it is named."
    )
    fallback: bool = Field(
        default=False, description="This is for nodes that TensorRT cannot build. It runs last, and on new nodes too."
    )
    check_ranges: dict[Name, Code] = Field(
        default={}, description="For inputs of the pattern, `[low, high]`: the values to check a replacement on."
    )
    check_within: dict[Name, Code] = Field(
        default={}, description="For replaced names, a difference that the check allows, such as a quantisation step."
    )
    leave_to_tensorrt: list[Leave] = Field(
        default=[], description="Where TensorRT does better, so that a match is replaced only if the rule is named."
    )


class RuleFile(VariantSection):
    """An onnx2trtplug rule."""

    version: int = Field(
        default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION, description="The version of the rule file format."
    )
    rule: str = Field(min_length=1, max_length=200, description="The name that options and reports use.")
    priority: int = Field(default=0, description="Of two matches that overlap, the one with the higher priority wins.")
    off_by_default: str = Field(default="", description="For a built-in rule: why it runs only when chosen by name.")
    needs_opset: int = Field(
        default=0, ge=0, description="Raise a model to this opset if it has a custom operator for these fallbacks."
    )
    after_precision: bool = Field(
        default=False, description="Try the fallbacks again once --precision has cast the model, as for fp32."
    )
    last_resort: bool = Field(
        default=False, description="Use the fallbacks only if the builder fails without them, or if the rule is named."
    )
    parameters: dict[Name, Code] = Field(default={}, description="Values that --set RULE.NAME=VALUE can change.")
    patterns: dict[Name, Code] = Field(default={}, description="Reusable sub-patterns, as `name(arguments): pattern`.")
    functions: dict[Name, Code] = Field(
        default={}, description="Reusable parts of replacements, as `name(arguments): replacement`."
    )
    operators: dict[Name, Code] = Field(
        default={}, description="Sets of operators, as `name: Add Sub Mul`. The name matches any of them."
    )
    types: list[str] = Field(
        default=[], description="Try the rule only at nodes with an input or output of one of these types."
    )
    module: str = Field(default="", description="In place of `match`: the class or the path of a PyTorch module.")
    tensors: dict[Name, Code] = Field(
        default={}, description="In place of `match`: for each of `inputs` and `outputs`, its name in the model."
    )
    inputs: list[Code] = Field(default=[], description="With `module` or `tensors`: a name for each input.")
    outputs: list[Code] = Field(default=[], description="With `module` or `tensors`: a name for each output.")
    variants: list[VariantSection] = Field(default=[], description="Other spellings. Each adds to the sections above.")
    examples: Examples = Field(default_factory=Examples, description="What `rules test` runs.")


_EXPECTED = {
    "is_instance_of": "one line of text. Put quotes around it if it starts with [ or { or holds ': '",
    "dict_type": "a mapping of `name: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "list_type": "a list of lines that start with `- `",
}


def validate(document: Any, start: Place) -> RuleFile:
    try:
        return RuleFile.model_validate(document)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: (error["loc"] != ("version",), error["type"] == "missing"))
    path = error["loc"]
    place, key = _locate(document, path, start), next((part for part in path[::-1] if isinstance(part, str)), "rule")
    if error["type"] == "extra_forbidden":
        section: type[_Section] = RuleFile if len(path) == 1 else Examples if path[0] == "examples" else VariantSection
        section = Leave if "leave_to_tensorrt" in path[:-1] else section
        raise place.error(f"`{key}` is not a key of a rule.{suggest(key, section.model_fields)}")
    if error["type"] == "missing" and len(path) > 1:
        raise place.error(f"this entry has no `{key}`. Give it both `when` and `because`.")
    if error["type"] == "missing":
        raise place.error(f"the rule has no `{key}`. Add a line such as `{key}: my-rule`.")
    if path == ("version",) and error["type"] == "less_than_equal":
        raise place.error(f"this release reads version {FORMAT_VERSION} of the rule format. Upgrade onnx2trtplug.")
    if error["type"] in _EXPECTED:
        what = f"each entry of `{key}`" if path and isinstance(path[-1], int) else f"`{key}`" if path else "a rule"
        raise place.error(f"{what} must be {_EXPECTED[error['type']]}.")
    raise place.error(f"`{key}`: {error['msg']}.")


def _locate(value: Any, path: tuple[int | str, ...], place: Place) -> Place:
    for part in path:
        if isinstance(value, dict):
            key = next((key for key in value if key.lower() == str(part).lower()), None)
            if key is None:
                break
            value, place = value[key], key.place
        elif isinstance(value, list) and isinstance(part, int):
            value = value[part]
            first = next(iter(value), None) if isinstance(value, dict | list) else value
            place = getattr(first, "place", place)
    return place
