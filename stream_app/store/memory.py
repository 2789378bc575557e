"""The store in this process's memory, for replays."""

from collections import defaultdict
from collections.abc import Sequence

from stream_app.store.protocol import Changes, Field


class MemoryStore:
    def __init__(self) -> None:
        self._head: bytes | None = None
        self._hashes: defaultdict[str, dict[Field | bytes, bytes]] = defaultdict(dict)
        self._logs: defaultdict[str, bytearray] = defaultdict(bytearray)

    def head(self) -> bytes | None:
        return self._head

    def begin(self) -> bytes | None:
        return self._head

    def commit(self, head: bytes, changes: Changes) -> None:
        self._head = head
        for key in changes.remove:
            self._hashes.pop(key, None)
            self._logs.pop(key, None)
        for key, fields in changes.drop.items():
            for field in fields:
                self._hashes[key].pop(field, None)
        for key, values in changes.put.items():
            self._hashes[key].update(values.items())
        for key, data in changes.append.items():
            self._logs[key] += data

    def abandon(self) -> None:
        """Nothing is written before a commit."""

    def get(self, key: str, fields: Sequence[Field]) -> list[bytes | None]:
        return list(map(self._hashes[key].get, fields))

    def get_all(self, key: str) -> dict[str, bytes]:
        return {str(field): value for field, value in self._hashes[key].items()}

    def get_log(self, key: str) -> bytes:
        return bytes(self._logs[key])
