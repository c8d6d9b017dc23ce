"""What a figure shows, as plain data that can be stored and drawn elsewhere."""

import json
import os
from dataclasses import dataclass
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from jaxgd.errors import InputError
from jaxgd.storage.files import atomic

File = str | os.PathLike[str]
Content = dict[str, Any]
WORDS = ("title", "note", "xlabel", "ylabel")
_FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """`content` holds NumPy arrays, numbers, strings, and lists and dictionaries of them."""

    kind: str
    content: Content
    words: dict[str, str]  # any of WORDS

    def __repr__(self) -> str:
        return f"<Scene of {self.kind}>"


def save_scene(scene: Scene, file: File | IO[bytes]) -> None:
    """Write a scene as a NumPy archive: its arrays, and the rest as JSON."""
    if isinstance(file, str | os.PathLike):
        with atomic(file) as temporary, temporary.open("wb") as stream:
            return save_scene(scene, stream)
    arrays: list[np.ndarray] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)
        return {"array": f"arr_{len(arrays) - 1}"}

    outline = json.dumps({"format": _FORMAT, **vars(scene)}, default=set_aside)
    return np.savez(file, *arrays, outline=np.frombuffer(outline.encode(), np.uint8), allow_pickle=False)


def load_scene(file: File | IO[bytes]) -> Scene:
    """The scene that `save_scene` wrote. Nothing in the file is run."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            outline = json.loads(
                archive["outline"].tobytes(),
                object_hook=lambda part: archive[part["array"]] if part.keys() == {"array"} else part,
            )
        if outline.pop("format") != _FORMAT:
            raise ValueError("another version of jaxgd wrote it")
        return Scene(**outline)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{file} is not a stored figure ({error}); run the experiment again") from None
