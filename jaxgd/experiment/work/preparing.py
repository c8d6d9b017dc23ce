"""From a config to its results: everything is checked first, and only then is anything run or written."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from jaxgd import usercode
from jaxgd.api.first_steps import first_steps
from jaxgd.errors import InputError
from jaxgd.experiment.config import sections
from jaxgd.experiment.config.dotted import located
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.output import folder, report
from jaxgd.experiment.output.overview import overview
from jaxgd.experiment.output.results import Results, store
from jaxgd.experiment.work import calls, figure_plan, problem
from jaxgd.experiment.work.commentary import comment

# Hears the name of what is running, and the share of it that is done.
Progress = Callable[[str, float], None]


def prepare(config: Config, out: str | Path | None = None, client: Any = None) -> Callable[..., Results]:
    """Check everything now, and give the function that does the work.

    That function may be given a `Progress`, and an executor on which to draw the figures.
    """
    with located(config.source):
        # All the code runs first, so that the record has whatever it imports.
        load = usercode.loader(file for file, is_code in config.files.items() if is_code)
        parts = sections.resolve(config, load)
        with located("problem"):
            setup = problem.build(config.problem, load)
            record = folder.record(config, parts, setup.problem)
        with located("findings"):
            findings = load(config.findings) if config.findings else None
        planned = figure_plan.plan(config, parts, setup)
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
                works.append(calls.prepare(part, setup, own, client))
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
            writer = report.Writer(home, formats, painter, {name: each.dpi for name, each in planned.items()})
            figure_plan.compose(planned, results, writer)
            comment(results, findings)
            results.report = writer.finish(overview(results, (home / folder.RECORD).read_text("utf-8", "replace")))
        results.figures, results.notes = writer.drawn, results.notes + writer.notes
        return results

    return run
