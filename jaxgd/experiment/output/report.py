"""Figures and one self-contained page, written so that they can be redrawn with no JAX, data or code of the user's."""

import base64
import json
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader

from jaxgd import __version__, figures, storage
from jaxgd.errors import InputError
from jaxgd.storage.files import file_name
from jaxgd.storage.markup import html_table

PAGE, OUTLINE, RECORD = "report.html", "report.json", "resolved.toml"
# The formats of each figure, by its name.
Formats = Mapping[str, Sequence[str]]


@dataclass
class Part:
    """One section of what a command says, in the terminal and on the page. Its fields are shown in this order."""

    heading: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str | int | float | None]] = ()
    # Each a heading, its sentences, and any items of a list. An item's second line is something to paste.
    points: Sequence[Sequence[str]] = ()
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
    images = [_image_file(name, formats, format) for name, own in formats.items() for format in own]
    return [Path(PAGE), Path(OUTLINE), *(_scene_file(name, formats) for name in formats), *images]


def _image_file(name: str, formats: Formats, format: str) -> Path:
    return Path("figures", f"{file_name(name, formats)}.{format}")


def _scene_file(name: str, formats: Formats) -> Path:
    return Path("scenes", f"{file_name(name, formats)}.npz")


@contextmanager
def noting_failure(notes: list[str], missing: str) -> Iterator[None]:
    """Turns a failure into a note that begins with `missing`, so that the rest of the report is still written."""
    try:
        yield
    except OSError:  # such as a full disk, which the rest would meet too
        raise
    except InputError as error:
        notes.append(f"{missing}: {error}")
    except Exception as error:
        notes.append(f"{missing}, because of a bug in jaxgd: {type(error).__name__}: {error}")
        warnings.warn(f"{notes[-1]}\n{traceback.format_exc()}", RuntimeWarning, stacklevel=1)


@dataclass
class Writer:
    """`add` each figure, then `finish` with the words."""

    folder: Path
    formats: Formats
    dpi: Mapping[str, int | None] = field(default_factory=dict)
    scenes: dict[str, figures.Scene] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on figures that are missing
    drawn: dict[str, list[Path]] = field(default_factory=dict)

    def add(self, name: str, compose: Callable[[], figures.Scene], is_optional: bool) -> None:
        """Store a figure's scene. An optional figure that does not suit the results is left out with no note."""
        with noting_failure(self.notes, f"The figure {name} was not drawn"):
            try:
                self.scenes[name] = compose()
            except figures.UnsuitableError:
                if is_optional:
                    return
                raise
            figures.save_scene(self.scenes[name], self.folder / _scene_file(name, self.formats))

    def finish(self, report: Report) -> Path:
        """Store the words with the folder's config, and `publish`."""
        report.config = (self.folder / RECORD).read_text("utf-8", "replace")
        outline = {"format": storage.FORMAT_VERSION, **asdict(report), "notes": self.notes}
        outline |= {"formats": self.formats, "dpi": self.dpi, "scenes": list(self.scenes)}
        storage.write_file(self.folder / OUTLINE, json.dumps(outline).encode())
        return self.publish(report)

    def publish(self, report: Report) -> Path:
        """Write the images and the page, and give the page's path."""
        shown = []
        for name, scene in self.scenes.items():
            with noting_failure(self.notes, f"The figure {name} was not drawn"):
                shown.append((name, self._draw(name, scene)))
        return storage.write_file(self.folder / PAGE, _page(report, shown, self.notes).encode(errors="replace"))

    def _draw(self, name: str, scene: figures.Scene) -> str:
        """Write a figure in each of its formats, and give the URL that holds it for the page."""
        on_page = "gif" if scene.is_animation else "png"
        wanted = {on_page: None} | dict.fromkeys(self.formats[name], self.dpi.get(name))
        images = {format: figures.render(scene, format, dpi=dpi) for format, dpi in wanted.items()}
        self.drawn[name] = [
            storage.write_file(self.folder / _image_file(name, self.formats, format), images[format])
            for format in self.formats[name]
        ]
        return f"data:image/{on_page};base64,{base64.b64encode(images[on_page]).decode()}"


def _page(report: Report, images: list[tuple[str, str]], notes: list[str], is_whole: bool = True) -> str:
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    given = {"images": images, "notes": notes, "version": __version__, "html_table": html_table}
    return pages.get_template("page.html" if is_whole else "parts.html").render(**vars(report), **given)


def redraw(folder: Path) -> tuple[Writer, Path]:
    """Write a folder's images and page again, from what `Writer` stored there."""
    try:
        outline = json.loads((folder / OUTLINE).read_bytes())
        if outline["format"] > storage.FORMAT_VERSION:
            raise ValueError("a newer jaxgd wrote it")
        parts = [Part(**part) for part in outline["parts"]]
        report = Report(outline["title"], outline["description"], parts, outline["config"])
        writer = Writer(folder, outline["formats"], outline["dpi"], notes=list(outline["notes"]))
        report._repr_html_()  # fails on a damaged outline before any file is replaced
        scenes = {name: folder / _scene_file(name, writer.formats) for name in outline["scenes"]}
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {folder / OUTLINE} ({cause}); give a folder with a report") from None
    writer.scenes = {name: figures.load_scene(file) for name, file in scenes.items()}
    with writing(folder, "fix that, or copy the folder elsewhere"):
        return writer, writer.publish(report)


@contextmanager
def writing(folder: Path, fix: str = "fix that, or choose another folder with --out") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror or error}); {fix}") from error
