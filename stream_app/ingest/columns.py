"""JSON messages to columns of raw values, through a msgspec type built for the paths wanted."""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from stream_app.ingest.formats import Keys

NULL = Raw(b"null")
# msgspec refuses a field whose name JSON must escape.
_UNMATCHABLE = re.compile(r'["\\\x00-\x1f]')

# Where a message holds something else in place of an object, its fields are merely absent.
_NOT_AN_OBJECT = list[Raw] | str | float | bool | None


class Shape:
    """One object's wanted keys. Values stay raw, so no type of value can fail a message."""

    type: Any

    def __init__(self, paths: Iterable[Keys], prefix: Keys = ()) -> None:
        below: dict[str, list[Keys]] = {}
        for key, *rest in filter(None, paths):
            if not _UNMATCHABLE.search(key):
                below.setdefault(key, []).extend([tuple(rest)] if rest else [])
        names = {f"f{index}": key for index, key in enumerate(below)}
        self._leaves: dict[Keys, attrgetter[Raw]] = {}
        self._objects: list[tuple[attrgetter[Any], Shape]] = []
        fields: list[tuple[str, Any, Any]] = []
        for name, key in names.items():
            if below[key]:
                inner = Shape(below[key], (*prefix, key))
                self._objects.append((attrgetter(name), inner))
                fields.append((name, inner.type | _NOT_AN_OBJECT, None))
            else:
                self._leaves[*prefix, key] = attrgetter(name)
                fields.append((name, Raw, NULL))
        self.type = msgspec.defstruct("Message", fields, rename=names, gc=False)
        self._empty = self.type()

    def columns(self, messages: Sequence[Any]) -> dict[Keys, list[Raw]]:
        """Each path's values. Paths under an object that no message has are left out."""
        found = {path: list(map(get, messages)) for path, get in self._leaves.items()}
        for get, inner in self._objects:
            kind, empty = inner.type, inner._empty
            objects = list(map(get, messages))
            if any(objects):
                found |= inner.columns([one if type(one) is kind else empty for one in objects])
        return found
