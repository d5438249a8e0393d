"""Messages that name an invalid key or value and the nearest valid choice."""

from collections.abc import Iterable
from difflib import get_close_matches
from types import UnionType
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from photonest.experiment.schema import SHAPE_TAGS, ExperimentFile


def suggest_nearest(word: str, choices: Iterable[str]) -> str:
    names = sorted(choices)
    closest = get_close_matches(word.lower(), names, n=1, cutoff=0)[0]
    return f"the nearest valid choice is {closest!r} (all: {', '.join(names)})"


def describe_unknown_key(
    section: str, key: str, choices: Iterable[str], root: type[BaseModel] = ExperimentFile
) -> str:
    names = list(choices)
    matching_sections = [name for name in root.model_fields if key in _list_keys(name, root)]
    is_misplaced = matching_sections and not get_close_matches(key.lower(), names, cutoff=0.8)
    advice = f"it belongs under [{matching_sections[0]}]" if is_misplaced else suggest_nearest(key, names)
    return f"unknown key {'.'.join(filter(None, (section, key)))}; {advice}"


def format_validation_error(error: ValidationError, root: type[BaseModel] = ExperimentFile) -> str:
    # An unknown key comes first because a misspelled one also shows as missing. `length = 0` fails twice.
    errors = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    return "\n".join(dict.fromkeys(_describe_error(detail, root) for detail in errors))


def _find_section(name: str, root: type[BaseModel]) -> type[BaseModel] | None:
    annotation = root.model_fields[name].annotation if name else root
    annotation = (
        get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation
    )  # It is optional.
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def _list_keys(name: str, root: type[BaseModel]) -> list[str]:
    section = _find_section(name, root)
    return list(section.model_fields) if section else []


def _describe_error(detail: ErrorDetails, root: type[BaseModel]) -> str:
    *parents, key = (part for part in detail["loc"] if isinstance(part, str) and part not in SHAPE_TAGS)
    section, name = ".".join(parents), ".".join([*parents, key])
    value, limits = detail["input"], detail.get("ctx", {})
    match detail["type"]:
        case "extra_forbidden":
            return describe_unknown_key(section, key, _list_keys(section, root), root)
        case "missing":
            return f"{name} is missing"
        case "greater_than_equal" | "less_than_equal":
            advice = f"the nearest valid value is {limits.get('ge', limits.get('le'))}"
        case "int_type" if isinstance(value, float) and abs(value) < 1e15:
            advice = f"it takes an integer, and the nearest is {round(value)}"
        case "literal_error" if model := _find_section(section, root):
            choices = get_args(model.model_fields[key].annotation)
            advice = suggest_nearest(str(value), get_args(choices[0]) or choices)  # It may be optional.
        case "model_type":
            advice = f"it is a section, written [{name}]"
        case _:
            advice = detail["msg"].lower().replace(" after validation", "")
    return f"{name} = {value!r} is not valid; {advice}"
