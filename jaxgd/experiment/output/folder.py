"""The output folder. `resolved.toml` says whose results it holds, and nobody else's are ever written there."""

import hashlib
import itertools
import json
import os
import platform
import shutil
import tomllib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import optax
import tomli_w

from jaxgd import __version__, storage
from jaxgd.errors import InputError
from jaxgd.execution.run import Run
from jaxgd.experiment.config.loading import PRESENTATION, Config
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.output.report import RECORD, writing
from jaxgd.fingerprint import fingerprint
from jaxgd.names import join, named_leaves
from jaxgd.objective import BatchedObjective
from jaxgd.problems import Problem
from jaxgd.storage.files import file_name, locked

_LONGEST_WAIT = 60  # seconds, for another process to write one small file


def files_of(section: Section, config: Config) -> dict[str, Path]:
    """Where in the folder a section's numbers go: under "", and a comparison's tables under their endings."""
    name = file_name(section.name, config.sections[section.kind])
    if section.kind != "comparisons":
        return {"": Path(section.kind, f"{name}.nc")}
    endings = ["tex", "csv"] if section.has_own_problems else ["tex"]
    return {"": Path(section.kind, name)} | {ending: Path("tables", f"{name}.{ending}") for ending in endings}


def record(
    config: Config, sections: Iterable[Section], problem: Problem, imported: Collection[str] = ()
) -> dict[str, Any]:
    """A config that repeats the experiment, with what its numbers depend on under `provenance`.

    `imported` are the files of the user's modules.
    """
    tables: dict[str, Any] = config.presentation | {"problem": config.problem}
    for section in sections:
        own = dict(section.settings)
        if section.kind == "sweeps":  # in a sweep's own table, a start that is a vector would be read as an axis
            tables |= {key: own.pop(key) for key in section.vector_starts}
        tables.setdefault(section.kind, {})[section.name] = own
    hashes = {file: _file_hash(file) for file in sorted({*config.files, *imported})}
    leaves = jax.tree.leaves(problem.data)
    facts = {
        "format_version": storage.FORMAT_VERSION,
        "versions": {"jaxgd": __version__} | {each.__name__: each.__version__ for each in (jax, jaxlib, optax, np)},
        **({"data_sha256": fingerprint(leaves)} if leaves else {}),
        # A user's loss may read files of its own, and what it traces to shows that.
        **({"loss_sha256": BatchedObjective(problem).values.program.digest} if not problem.is_built_in else {}),
    }
    work = {key: value for key, value in tables.items() if key not in PRESENTATION}
    provenance = {
        "fingerprint": _identity([tables, facts], hashes),
        "work_fingerprint": _identity([work, facts], hashes),
        "python": platform.python_version(),
        "files": hashes,
    }
    return {"description": config.description, **tables, "provenance": facts | provenance}


def _identity(tables: list[Any], hashes: dict[str, str]) -> str:
    identity = json.dumps([*tables, sorted(hashes.values())], default=str)
    for file, digest in hashes.items():  # so that moving a project changes nothing
        identity = identity.replace(json.dumps(file)[1:-1], digest)
    return fingerprint(identity)


def _file_hash(file: str) -> str:
    if not os.path.isfile(file):
        return "missing"  # which whatever needs the file reports
    with open(file, "rb") as stream:  # the file's own SHA-256, which other tools can confirm
        return hashlib.file_digest(stream, "sha256").hexdigest()


def choose(name: str, out: str | Path | None, record: dict[str, Any], files: Collection[Path]) -> Path:
    """`out`, or else the first of results/NAME, results/NAME-2, … where nothing would be lost. Writes nothing."""
    if out is not None:
        if obstacle := _obstacle(Path(out), record, files):
            raise InputError(f"{out} {obstacle}; choose another folder with --out")
        return Path(out)
    return next(folder for folder in _usual(name) if not _obstacle(folder, record, files))


def _usual(name: str) -> Iterator[Path]:
    stem = Path("results", file_name(name))
    return itertools.chain([stem], (Path(f"{stem}-{number}") for number in itertools.count(2)))


def _provenance(folder: Path, key: str) -> str | None:
    try:
        return str(tomllib.loads((folder / RECORD).read_text("utf-8", "surrogateescape"))["provenance"][key])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _obstacle(folder: Path, record: dict[str, Any], files: Collection[Path]) -> str | None:
    if os.path.lexists(folder) and not folder.is_dir():
        return "is not a folder"
    is_cut_short = (folder / RECORD).is_file() and not (folder / RECORD).stat().st_size
    if is_cut_short or not os.path.lexists(folder / RECORD):
        return next((f"already holds a file {file}" for file in files if os.path.lexists(folder / file)), None)
    if (earlier := _provenance(folder, "fingerprint")) is None:
        return f"already holds a file {RECORD}"
    is_same = earlier == record["provenance"]["fingerprint"]
    return None if is_same else "holds the results of other settings, data, code or library versions"


def claim(name: str, out: str | Path | None, record: dict[str, Any], files: Collection[Path]) -> Path:
    """`choose` a folder and mark it as this experiment's, before any result goes into it."""
    while True:
        folder = choose(name, out, record, files)
        with writing(folder), locked(folder / RECORD, _LONGEST_WAIT):
            if _obstacle(folder, record, files):  # another process came first
                continue
            if _provenance(folder, "fingerprint") is None:
                storage.write_file(folder / RECORD, tomli_w.dumps(record).encode("utf-8", "surrogateescape"))
            return folder


def copy_finished_sweeps(name: str, folder: Path, record: dict[str, Any], files: Collection[Path]) -> None:
    """Copy any of `files` that it lacks from an earlier folder whose experiment differs only in how it is shown.

    One that is a folder stands for the sweeps in it.
    """
    for earlier in itertools.takewhile(os.path.lexists, _usual(name)):
        inner = [each.relative_to(earlier) for file in files for each in (earlier / file).rglob("*.nc")]
        stored = [*files, *(file for file in inner if file.parent.suffix != ".partial")]
        wanted = [file for file in stored if os.path.isfile(earlier / file) and not os.path.lexists(folder / file)]
        if wanted and _provenance(earlier, "work_fingerprint") == record["provenance"]["work_fingerprint"]:
            for file in wanted:
                with storage.atomic(folder / file) as temporary:
                    shutil.copyfile(earlier / file, temporary)


def write_run(run: Run, name: str, file: Path) -> None:
    """Write a run under the names of a sweep's cell, with `path` and whatever it recorded along `step`."""
    ends = {key: getattr(run, key) for key in ("loss", "status", "reason", "steps", "evaluations")} | dict(run.metrics)
    variables: dict[str, Any] = {key: ((), value) for key, value in ends.items()} | {"step": (["step"], run.path_steps)}
    along = {"path": run.path, "loss_curve": run.losses}
    along |= {f"{key}_curve" if key in run.metrics else key: tree for key, tree in run.history.items()}
    for prefix, tree in {"params": run.params, **along, "model_state": run.state.model_state}.items():
        leading = ["step"] if prefix in along else []
        for leaf, values in named_leaves(tree).items():
            owner = join(prefix if prefix in ("state", "model_state") else "params", leaf)
            axes = [f"{owner}.axis{axis}" for axis in range(np.ndim(values) - len(leading))]
            variables[join(prefix, leaf)] = ((*leading, *axes), values)
    streams = {key: storage.stream_of(*variable) for key, variable in variables.items()}
    storage.write_streams(streams, file, {"label": run.label, "name": name})
