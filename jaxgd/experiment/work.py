"""From a config to its results: everything is checked first, and only then is anything run or written."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path
from typing import Any

from jaxgd import usercode
from jaxgd.errors import InputError, unknown
from jaxgd.experiment import folder, pictures, problem, report, sections
from jaxgd.experiment.blackboard import first_steps
from jaxgd.experiment.commentary import comment
from jaxgd.experiment.config import PRESENTATION, Config
from jaxgd.experiment.options import OPTIONS
from jaxgd.experiment.overview import overview
from jaxgd.experiment.results import Results, store
from jaxgd.experiment.sections import Section
from jaxgd.experiment.settings import head, located

# Hears the name of what is running, and the share of it that is done.
Progress = Callable[[str, float], None]


def prepare(config: Config, out: str | Path | None = None, client: Any = None) -> Callable[..., Results]:
    """Check everything now, and give the function that does the work.

    That function may be given a `Progress`, and an executor on which to draw the figures.
    """
    load = cache(usercode.load)
    with located(config.source):
        parts = resolved_sections(config, load)
        with located("problem"):
            setup = problem.build(config.problem, load)
            record = folder.record(config, parts, setup.problem)
        with located("findings"):
            findings = load(config.findings) if config.findings else None
        planned = pictures.plan(config, parts, setup)
        formats = {name: picture.formats for name, picture in planned.items()}
        files = [folder.files_of(part, config) for part in parts]
        every_file = [file for own in files for file in own.values()] + report.files(formats)
        stores = [file for part, own in zip(parts, files, strict=True) if part.kind != "runs" for file in own.values()]
        try:
            home, refusal = folder.choose(config.name, out, record, every_file), None
        except InputError as error:  # a mistake in the config is the one to hear of first
            home, refusal = folder.choose(config.name, None, record, every_file), error
        files = [{name: home / file for name, file in own.items()} for own in files]
        works = []
        for part, own in zip(parts, files, strict=True):
            with located(f"{part.kind}.{part.name}"):
                works.append(sections.prepare(part, setup, own, client))
    if refusal:
        raise refusal

    def run(progress: Progress | None = None, painter: Executor | None = None) -> Results:
        results = Results(config, setup.problem, setup.design, home)
        with report.writing(home):
            folder.claim(home, record, every_file)
            folder.inherit(config.name, home, record, stores)
            for part, own, work in zip(parts, files, works, strict=True):
                result = getattr(results, part.kind)[part.name] = work(progress and partial(progress, part.name))
                results.files[part.kind, part.name] = own
                if part.kind == "runs":
                    store(result, part.name, own[""])
                    if count := part.settings.get("first_steps"):
                        results.blackboards[part.name] = first_steps(result, count)
            writer = report.Writer(home, formats, painter)
            pictures.compose(planned, results, writer)
            comment(results, findings)
            results.report = writer.finish(overview(results, (home / folder.RECORD).read_text("utf-8", "replace")))
        results.figures, results.notes = writer.drawn, results.notes + writer.notes
        return results

    return run


def resolved_sections(config: Config, load: problem.Load) -> list[Section]:
    parts, failure = [], None
    for kind, name in ((kind, name) for kind, named in config.sections.items() for name in named):
        try:
            with located(f"{kind}.{name}"):
                parts.append(sections.resolve(config, kind, name, load))
        except InputError as error:
            failure = failure or error
    # A misspelt default comes first, as it may be why a section lacks something.
    options = [key for keys in OPTIONS.values() for key in keys]
    valid = [
        *(key for part in parts for key in part.keys),
        *options,
        *OPTIONS,
        *PRESENTATION,
        "problem",
        "description",
        "optimizer",
    ]
    for key in config.defaults:
        is_taken = any(key in part.settings for part in parts)
        if head(key) not in valid and not is_taken:
            typo = unknown("key", head(key), dict.fromkeys([*valid, "init", "metrics", "learning_rate"]))
            if (parts and not failure) or "did you mean" in str(typo).replace(f"did you mean {head(key)!r}", ""):
                raise typo
    if failure:
        raise failure
    if not parts:
        raise InputError('there is nothing to do; add a table such as [runs.first] with optimizer = "gd"')
    for key in sorted(config.overridden & config.defaults.keys()):
        if not any(key in part.inherited for part in parts):
            mend = f"set it for one, as in --set {parts[0].kind}.{parts[0].name}.{key}=…"
            raise InputError(f"--set {key} would change nothing, as it is a default that nothing here takes; {mend}")
    return parts
