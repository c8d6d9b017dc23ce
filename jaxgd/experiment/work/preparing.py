"""From a config to its results: everything is checked first, and only then is anything run or written."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax

from jaxgd import usercode
from jaxgd.analysis import explain
from jaxgd.api.first_steps import first_steps
from jaxgd.errors import InputError, call_user_code, located
from jaxgd.experiment.config import sections
from jaxgd.experiment.config.loading import Config
from jaxgd.experiment.output import comparisons, folder, report
from jaxgd.experiment.output.results import Results
from jaxgd.experiment.work import advising, calls, comparing, exploring, figure_plan, problem
from jaxgd.signatures import public

# Hears the name of what is running, and the share of it that is done.
NamedProgress = Callable[[str, float], None]
MOST_EXPLAINED = 12


@public
def prepare(config: Config, out: str | Path | None = None, client: Any = None) -> Callable[..., Results]:
    """Check everything now, and give the function that does the work.

    Args:
        config: what `load` gives.
        out: the output folder; by default results/NAME.
        client: a Dask client or scheduler address, for sweeps and comparisons.

    Returns:
        A function that runs the experiment, stores it and gives its `Results`. It may be given a `NamedProgress`.

    >>> from pathlib import Path
    >>> from jaxgd import experiment
    >>> text = 'problem = {kind = "quadratic", eigenvalues = [1, 25]}\\nruns.plain.optimizer = "gd"'
    >>> _ = Path("bowl.toml").write_text(text)
    >>> config = experiment.load("bowl.toml", ["learning_rate=0.05", "steps=500", "figures=false"])
    >>> experiment.prepare(config)().runs["plain"].status
    'converged'
    """
    code = [file for file, is_code in config.files.items() if is_code]
    with located(config.source), usercode.importing(code) as imported:
        load = usercode.loader(code)
        parts = sections.resolve(config, load)
        problems: dict[str, dict[str, problem.Setup]] = {}
        explained: dict[str, list[str]] = {}
        for part in (part for part in parts if part.kind == "comparisons"):
            with located(f"comparisons.{part.name}"):
                problems[part.name] = comparing.problems_of(part, load) if part.has_own_problems else {}
                explained[part.name] = comparing.to_explain(part)
        with located("problem"):
            if config.problem or not all(part.has_own_problems for part in parts):
                setup = problem.build(config.problem, load)
            else:  # the first of all the problems stands for the config's
                setup = next(iter(problems[parts[0].name].values()))
            record = folder.record(config, parts, setup.problem, recorded := imported())
        with located("findings"):
            findings = load(config.findings) if config.findings else None
        planned = figure_plan.plan(config, parts, setup, problems)
        has_explorer = bool(config.explorer) and config.figures != {}
        formats = {name: each.formats for name, each in planned.items()}
        files = [folder.files_of(part, config) for part in parts]
        every_file = [file for own in files for file in own.values()] + report.files(formats, has_explorer)
        stores = [own[""] for part, own in zip(parts, files, strict=True) if part.kind != "runs"]

        @cache
        def works_in(home: Path) -> list[tuple[sections.Section, dict[str, Path], Callable[..., Any]]]:
            works = []
            for part, relative in zip(parts, files, strict=True):
                own = {name: home / file for name, file in relative.items()}
                with located(f"{part.kind}.{part.name}"):
                    several = problems[part.name] if part.has_own_problems else {}
                    works.append((part, own, calls.prepare(part, setup, several, own[""], client)))
            return works

        try:
            likely = folder.choose(config.name, out, record, every_file)
        except InputError:  # a mistake in the config is the one to hear of first
            likely = folder.choose(config.name, None, record, every_file)
        works_in(likely)
        if imported() != recorded:  # by a function of the user's, when it was first called
            record = folder.record(config, parts, setup.problem, imported())
    folder.choose(config.name, out, record, every_file)

    def run(progress: NamedProgress | None = None) -> Results:
        home = folder.claim(config.name, out, record, every_file)
        results = Results(config, setup.problem, setup.design, home)
        with report.writing(home):
            folder.inherit(config.name, home, record, stores)
            for part, own, work in works_in(home):
                result = getattr(results, part.kind)[part.name] = work(progress and partial(progress, part.name))
                results.files[part.kind, part.name] = own
                if part.kind == "runs":
                    folder.store(result, part.name, own[""])
                    if count := part.settings.get("first_steps"):
                        results.blackboards[part.name] = first_steps(result, count)
                if part.kind == "comparisons":
                    comparisons.write_tables(result, own)
                    results.failures[part.name] = comparing.explanations(result, explained[part.name], results.notes)
            pictured = {name: each.only_run for name, each in planned.items() if each.only_run is not None}
            writer = report.Writer(home, formats, {name: each.dpi for name, each in planned.items()}, pictured)
            if has_explorer:
                with report.noting_failure(writer.notes, "There is no explorer"):
                    writer.explorer = exploring.page(config).html
            figure_plan.compose(planned, results, writer)
            _explain(results)
            if findings:
                with report.noting_failure(results.notes, "There are no findings"):
                    results.findings = _findings(findings, results)
            results.report = writer.finish(results.overview())
        results.figures, results.notes = writer.drawn, results.notes + writer.notes
        return results

    return run


def _explain(results: Results) -> None:
    for name, run in list(results.runs.items())[:MOST_EXPLAINED]:
        with report.noting_failure(results.notes, f"There is no explanation of {name}"):
            results.explanations[name] = advising.with_flags(explain(run), run, results.config, name)
    if len(results.runs) > MOST_EXPLAINED:
        results.notes.append(f"Only the first {MOST_EXPLAINED} runs are explained; jaxgd.explain takes any other.")


def _findings(function: Callable[[Results], Any], results: Results) -> list[tuple[str, str]]:
    """What the config's own function finds in the results."""
    with jax.enable_x64():
        found = call_user_code("the function failed", partial(function, results))
        if isinstance(found, Iterable):  # a generator runs only now
            pairs = found.items() if isinstance(found, dict) else found
            found = call_user_code("the function failed", partial(list, pairs))
    if not isinstance(found, list) or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in found):
        raise InputError(f"the function must give (heading, sentence) pairs, not {found!r:.60}")
    return [(str(heading), str(text)) for heading, text in found]
