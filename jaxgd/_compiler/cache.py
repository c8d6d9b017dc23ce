"""The one cache of traces and executables. A key must cover all that its value depends on."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Built = TypeVar("Built")
_MOST_KEPT = 512
_kept: OrderedDict[Hashable, Any] = OrderedDict()
# Held while building too, so that threads which need the same executable wait for one compilation.
lock = threading.RLock()


def cached(key: Hashable | None, build: Callable[[], Built]) -> Built:
    """What was built for this key. A key of None stands for an identity that is in doubt, and is never kept."""
    with lock:
        if key is None:
            return build()
        if key not in _kept:
            _kept[key] = build()
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        return _kept[key]
