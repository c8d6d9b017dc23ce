"""Figures and one self-contained page, written so that they can be redrawn with no JAX, data or code of the user's."""

import base64
import json
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from jaxgd import __version__, figures, storage
from jaxgd.errors import InputError
from jaxgd.storage.files import file_name
from jaxgd.storage.markup import html_table

PAGE, OUTLINE, RECORD, EXPLORER = "report.html", "report.json", "resolved.toml", "explorer.html"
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
    # For the page alone.
    titles: Mapping[str, str] = field(default_factory=dict)  # in words, for the points whose heading is a run's name
    follows_figures: bool = False


@dataclass
class Report:
    title: str
    description: str = ""
    parts: list[Part] = field(default_factory=list)
    config: str = ""  # as it was written
    setup: Sequence[Sequence[str]] = ()  # pairs: what is stated, and its formula
    terms: Sequence[Sequence[str]] = ()  # pairs: a term, and its meaning

    def _repr_html_(self) -> str:
        return _render("cell.html", self)


class _Image(NamedTuple):
    name: str
    title: str
    url: str
    run: str | None  # whose explanation it stands beside


def files(formats: Formats, has_explorer: bool = False) -> list[Path]:
    """Everything that a `Writer` of these figures may write in its folder."""
    images = [_image_file(name, formats, format) for name, own in formats.items() for format in own]
    pages = [PAGE, OUTLINE, EXPLORER] if has_explorer else [PAGE, OUTLINE]
    return [*map(Path, pages), *(_scene_file(name, formats) for name in formats), *images]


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
    pictured: Mapping[str, str] = field(default_factory=dict)  # the run, for each figure that shows only one
    explorer: str = ""  # its HTML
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
        outline |= {"pictured": self.pictured, "has_explorer": bool(self.explorer)}
        if self.explorer:
            storage.write_file(self.folder / EXPLORER, self.explorer.encode(errors="replace"))
        storage.write_file(self.folder / OUTLINE, json.dumps(outline).encode())
        return self.publish(report)

    def publish(self, report: Report) -> Path:
        """Write the images and the page, and give the page's path."""
        explained = {run for part in report.parts for run in part.titles}
        images: list[_Image] = []
        for name, scene in self.scenes.items():
            with noting_failure(self.notes, f"The figure {name} was not drawn"):
                run = self.pictured.get(name)
                has_room = run in explained and all(image.run != run for image in images)
                url, title = self._draw(name, scene), scene.words.get("title", "")
                images.append(_Image(name, title, url, run if has_room else None))
        page = _render("page.html", report, images=images, notes=self.notes, explorer=self.explorer)
        return storage.write_file(self.folder / PAGE, page.encode(errors="replace"))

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


def _render(template: str, report: Report, **more: object) -> str:
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return pages.get_template(template).render(**vars(report), **more, version=__version__, html_table=html_table)


def redraw(folder: Path) -> tuple[Writer, Path]:
    """Write a folder's images and page again, from what `Writer` stored there."""
    try:
        outline = json.loads((folder / OUTLINE).read_bytes())
        if outline["format"] > storage.FORMAT_VERSION:
            raise ValueError("a newer jaxgd wrote it")
        parts = [Part(**part) for part in outline["parts"]]
        stated = {key: outline.get(key, ()) for key in ("setup", "terms")}  # format 1 has neither, nor what follows
        report = Report(outline["title"], outline["description"], parts, outline["config"], **stated)
        writer = Writer(folder, outline["formats"], outline["dpi"], dict(outline.get("pictured", {})))
        writer.notes = list(outline["notes"])
        if outline.get("has_explorer") and (folder / EXPLORER).exists():
            writer.explorer = (folder / EXPLORER).read_text("utf-8")
        _render("page.html", report, images=[])  # fails on a damaged outline before any file is replaced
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
