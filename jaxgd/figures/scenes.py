"""What a figure shows, as plain data that can be stored and drawn elsewhere."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from jaxgd.errors import InputError, unknown
from jaxgd.signatures import public
from jaxgd.storage.files import atomic

File = str | os.PathLike[str]
Content = dict[str, Any]
WORDS = ("title", "note", "xlabel", "ylabel")
_FORMAT = 2
_KEYS_OF_FORMAT_1 = {"ground": "losses", "rulers": "scales", "pen": "style"}  # and their names now


class UnsuitableError(InputError):
    """The figure cannot show results like these, though nothing that was asked for is wrong in itself."""


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """`content` holds NumPy arrays, numbers, strings, and lists and dictionaries of them."""

    kind: str
    content: Content
    words: dict[str, str]  # any of WORDS

    @property
    def is_animation(self) -> bool:
        return "frames" in self.content

    def __repr__(self) -> str:
        return f"<Scene of {self.kind}>"


def file_format(ending: str, is_animation: bool) -> str:
    valid = ("gif",) if is_animation else ("png", "svg", "pdf")
    if (format := ending.lower().removeprefix(".")) not in valid:
        raise unknown("format", format, valid)
    return format


@public
def save_scene(scene: Scene, file: File | IO[bytes]) -> None:
    """Write a scene as a NumPy archive: its arrays, and the rest as JSON.

    Args:
        scene: from `scene`.
        file: a path, or a file that is open for bytes.

    >>> from jaxgd import figures
    >>> scene = figures.scene("profile", "x^2")
    >>> figures.save_scene(scene, "bowl.npz")
    """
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


@public
def load_scene(file: File | IO[bytes]) -> Scene:
    """The scene that `save_scene` wrote. Nothing in the file is run.

    Args:
        file: a path, or a file that is open for bytes.

    Returns:
        The `Scene`.

    >>> from jaxgd import figures
    >>> scene = figures.scene("profile", "x^2")
    >>> figures.save_scene(scene, "bowl.npz")
    >>> figures.load_scene("bowl.npz").kind
    'profile'
    """
    try:
        with np.load(file, allow_pickle=False) as archive:
            outline = json.loads(archive["outline"].tobytes(), object_hook=partial(_restored, archive))
        if outline.pop("format") > _FORMAT:
            raise ValueError("a newer jaxgd wrote it")
        return Scene(**outline)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{file} is not a stored figure ({error}); run the experiment again") from None


def _restored(archive: Mapping[str, np.ndarray], part: Content) -> Content | np.ndarray:
    if part.keys() == {"array"}:
        return archive[part["array"]]
    return {_KEYS_OF_FORMAT_1.get(key, key): value for key, value in part.items()}
