"""Users' names as the names of files."""

import hashlib
import re
from collections.abc import Collection

_PLAIN = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$))\w([\w.-]{0,62}\w)?", re.ASCII)


def file_name(name: str, siblings: Collection[str] = ()) -> str:
    """A name that is one file of its own on every system, whatever text it comes from.

    >>> file_name("gd_1e-6"), file_name("../up")[:3]
    ('gd_1e-6', 'up-')
    """
    if _PLAIN.fullmatch(name) and all(other == name or other.lower() != name.lower() for other in siblings):
        return name
    words = "_".join(re.findall(r"\w+", name, re.ASCII))[:48] or "unnamed"
    return f"{words}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
