"""Figures and one self-contained page, written so that they can be redrawn with no JAX, data or code of the user's."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jaxgd import __version__, figures, storage
from jaxgd.errors import InputError
from jaxgd.experiment.output.filenames import file_name
from jaxgd.storage.markup import html_table

PAGE, OUTLINE = "report.html", "report.json"
# The formats of each figure, by its name.
Formats = Mapping[str, Sequence[str]]


@dataclass
class Part:
    """One section of what a command says, in the terminal and on the page. Its fields are shown in this order."""

    heading: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()  # of text, Python numbers and None
    points: Sequence[Sequence[str]] = ()  # each a heading, its sentences, and any items of a list
    notes: Sequence[str] = ()


@dataclass
class Report:
    title: str
    description: str = ""
    parts: list[Part] = field(default_factory=list)  # before the figures
    config: str = ""  # after them, as it was written

    def _repr_html_(self) -> str:
        return _page(self, [], [], is_whole=False)


def files(formats: Formats) -> list[Path]:
    """Everything that a `Writer` of these figures may write in its folder."""
    pictures = [_picture(name, formats, format) for name, own in formats.items() for format in own]
    return [Path(PAGE), Path(OUTLINE), *(_scene(name, formats) for name in formats), *pictures]


def _picture(name: str, formats: Formats, format: str) -> Path:
    return Path("figures", f"{file_name(name, formats)}.{format}")


def _scene(name: str, formats: Formats) -> Path:
    return Path("scenes", f"{file_name(name, formats)}.npz")


class Writer:
    """`add` each figure's scene, then `finish` with the words. A `painter` draws while the caller works on."""

    def __init__(
        self,
        folder: Path,
        formats: Formats,
        painter: Executor | None = None,
        dpi: Mapping[str, int | None] | None = None,
    ) -> None:
        self.folder, self.formats, self.painter, self.dpi = folder, formats, painter, dpi or {}
        self.drawn: dict[str, list[Path]] = {}
        self.notes: list[str] = []  # on figures that are missing
        self._pending: dict[str, Callable[[], dict[str, bytes]]] = {}

    def add(self, name: str, scene: figures.Scene) -> None:
        figures.save_scene(scene, self.folder / _scene(name, self.formats))
        self._draw(name, scene)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A figure that fails leaves a note, so that it costs nothing else."""
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.notes.append(f"The figure {name} was not drawn: {cause}")

    def finish(self, report: Report) -> Path:
        """Write the pictures and the page, and give the page's path."""
        outline = {"format": storage.FORMAT_VERSION, **asdict(report), "notes": self.notes}
        outline |= {"formats": self.formats, "dpi": self.dpi, "scenes": list(self._pending)}
        self._write(Path(OUTLINE), json.dumps(outline).encode())
        return self._publish(report)

    def _draw(self, name: str, scene: figures.Scene) -> None:
        work = partial(_rendered, scene, self.formats[name], self.dpi.get(name))
        self._pending[name] = self.painter.submit(work).result if self.painter else work

    def _publish(self, report: Report) -> Path:
        shown = []
        for name, result in self._pending.items():
            with self.attempt(name):
                pictures = result()
                self.drawn[name] = [
                    self._write(_picture(name, self.formats, format), pictures[format]) for format in self.formats[name]
                ]
                format, picture = next(iter(pictures.items()))
                shown.append((name, f"data:image/{format};base64,{base64.b64encode(picture).decode()}"))
        return self._write(Path(PAGE), _page(report, shown, self.notes).encode(errors="replace"))

    def _write(self, file: Path, content: bytes) -> Path:
        with storage.atomic(self.folder / file) as temporary:
            temporary.write_bytes(content)
        return self.folder / file


def _rendered(scene: figures.Scene, formats: Sequence[str], dpi: int | None) -> dict[str, bytes]:
    """The first is the one for the page."""
    first = "gif" if figures.find(scene.kind).is_animation else "png"
    wanted = {first: None} | dict.fromkeys(formats, dpi)
    return {format: figures.render(scene, format, dpi=own) for format, own in wanted.items()}


def _page(report: Report, pictures: list[tuple[str, str]], notes: list[str], is_whole: bool = True) -> str:
    from jinja2 import Environment, PackageLoader

    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    given = {"pictures": pictures, "notes": notes, "version": __version__, "html_table": html_table}
    return pages.get_template("page.html" if is_whole else "parts.html").render(**vars(report), **given)


def redraw(folder: Path, painter: Executor | None = None) -> Writer:
    """Write a folder's pictures and page again, from what `Writer` stored there."""
    try:
        outline = json.loads((folder / OUTLINE).read_bytes())
        if outline["format"] > storage.FORMAT_VERSION:
            raise ValueError("a newer jaxgd wrote it")
        parts = [Part(**part) for part in outline["parts"]]
        report = Report(outline["title"], outline["description"], parts, outline["config"])
        writer = Writer(folder, outline["formats"], painter, outline["dpi"])
        writer.notes += outline["notes"]
        report._repr_html_()  # fails on a damaged outline before any file is replaced
        scenes = {name: folder / _scene(name, writer.formats) for name in outline["scenes"]}
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {folder / OUTLINE} ({cause}); give a folder with a report") from None
    for name, file in scenes.items():
        writer._draw(name, figures.load_scene(file))
    with writing(folder, "mend that, or copy the folder elsewhere"):
        writer._publish(report)
    return writer


@contextmanager
def writing(folder: Path, mend: str = "mend that, or choose another folder with --out") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror or error}); {mend}") from error
