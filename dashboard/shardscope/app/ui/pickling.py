"""Pickling under which a model or a table is still the same object when it comes back from another process.

Caches and comparisons go by the identity of both. They are also large and never changed, so each is pickled
and compressed once.
"""

import io
import pickle
import zlib
from collections import deque
from multiprocessing import parent_process
from threading import RLock
from typing import Any
from uuid import UUID, uuid4
from weakref import WeakValueDictionary, finalize

import pandas as pd

from shardscope.model.weights import Model

loads = pickle.loads

_BY_KEY: WeakValueDictionary[UUID, Any] = WeakValueDictionary()
_PICKLED_BY_ID: dict[int, tuple[UUID, bytes]] = {}
_PICKLING = RLock()
"""A change sends several requests at once, and each would pickle the same table."""
_RECENT: deque[object] = deque(maxlen=8)
"""A worker keeps what it was sent last, because the next request is likely to be about it too."""


def dumps(value: object, *, whole: object = None) -> bytes:
    """`whole` is written out even if it is a model or a table."""
    file = io.BytesIO()
    _Pickler(file, whole).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, whole: object) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._whole = whole

    def reducer_override(self, value: object) -> Any:
        if value is self._whole or not isinstance(value, Model | pd.DataFrame):
            return NotImplemented
        with _PICKLING:
            if id(value) not in _PICKLED_BY_ID:
                _remember(value, uuid4(), zlib.compress(dumps(value, whole=value), level=1))
        return _received, _PICKLED_BY_ID[id(value)]


def _received(key: UUID, pickled: bytes) -> object:
    value = _BY_KEY.get(key)
    if value is None:
        _remember(value := loads(zlib.decompress(pickled)), key, pickled)
        if parent_process():
            _RECENT.append(value)
    return value


def _remember(value: object, key: UUID, pickled: bytes) -> None:
    _BY_KEY[key], _PICKLED_BY_ID[id(value)] = value, (key, pickled)
    finalize(value, _PICKLED_BY_ID.pop, id(value), None)
