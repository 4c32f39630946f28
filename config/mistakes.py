"""Puts a resource's validation errors into words. They never quote a value, which might be a secret."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from config.documents import KeyPath
from crds.base import LOGIN, NAME, WEB_URL

_ANY_KEY = "*"
_PATTERNS = {
    NAME: "a name of lower-case letters, digits, `-` and `.`",
    LOGIN: "one account's login, such as `maintainer` or `my-app[bot]`",
    WEB_URL: "an address such as https://git.example.com, with no password in it",
}
_SHAPES = {
    "list_type": "a list, such as `[one, two]`",
    "model_type": "keys and values, indented below it",
    "dict_type": "keys and values, indented below it",
    "string_type": "text. Quote it if it has `: ` or brackets",
}


def mistakes(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[KeyPath, str]]:
    for details in error.errors():
        yield tuple(step for step in details["loc"] if step != "[key]"), _words(model, details)


def dotted(path: KeyPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{ascii(step)[1:-1]}" for step in path)
    return "".join(steps).removeprefix(".")


def _words(model: type[BaseModel], error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        return f"unknown key. {_suggestion(model, error['loc'])}"
    if error["type"] == "missing":
        return "missing"
    if error["input"] in ("", None):
        return "left empty. Give it a value (`[]` is an empty list), or remove it"
    if expected := _SHAPES.get(error["type"]) or _PATTERNS.get(error.get("ctx", {}).get("pattern", "")):
        return f"expected {expected}"
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")


def _suggestion(model: type[BaseModel], path: KeyPath) -> str:
    *parent, key = map(str, path)
    known = list(_key_paths(model, ()))
    if homes := [f"`{dotted(other[:-1])}`" if other[:-1] else "the top level" for other in known if other[-1] == key]:
        return f"It belongs under {' or '.join(homes)}"
    siblings = [
        str(other[-1])
        for other in known
        if len(other) == len(path) and all(a in (b, _ANY_KEY) for a, b in zip(other, parent, strict=False))
    ]
    return f"The nearest valid one is `{get_close_matches(key, siblings, n=1, cutoff=0)[0]}`"


def _key_paths(annotation: Any, prefix: KeyPath) -> Iterator[KeyPath]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            path = (*prefix, field.alias or name)
            yield path
            yield from _key_paths(field.annotation, path)
    for inner in get_args(annotation):
        yield from _key_paths(inner, (*prefix, _ANY_KEY) if get_origin(annotation) in (dict, list) else prefix)
