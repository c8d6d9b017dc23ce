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
MAX_EXPLAINED = 12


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
        experiment = _Experiment(config, usercode.loader(code), out, client)
        experiment.check(imported)
    experiment.choose_folder(out)
    return experiment.run


class _Experiment:
    def __init__(self, config: Config, load: usercode.Load, out: str | Path | None, client: Any) -> None:
        self.config, self.out, self.client = config, out, client
        self.sections = sections.resolve(config, load)
        self.problems: dict[str, dict[str, problem.Setup]] = {}  # of each comparison that has its own
        for section in self.sections:
            if section.has_own_problems:
                with located(f"comparisons.{section.name}"):
                    self.problems[section.name] = comparing.problems_of(section, load)
        with located("problem"):
            if config.problem or len(self.problems) < len(self.sections):
                self.setup = problem.build(config.problem, load)
            else:  # the first of all the problems stands for the config's
                self.setup = next(iter(self.problems[self.sections[0].name].values()))
        with located("findings"):
            self.findings = load(config.findings) if config.findings else None
        self.figures = figure_plan.plan(config, self.sections, self.setup, self.problems)
        self.formats = {name: figure.formats for name, figure in self.figures.items()}
        self.has_explorer = bool(config.explorer) and config.figures != {}
        self.files = [file for section in self.sections for file in folder.files_of(section, config).values()]
        self.files += report.files(self.formats, self.has_explorer)
        self.calls_in = cache(self._calls_in)

    def _calls_in(self, home: Path) -> list[Callable[..., Any]]:
        """Each section's checked call, which stores any sweep in this folder."""
        found = []
        for section in self.sections:
            store = home / folder.files_of(section, self.config)[""]
            several = self.problems[section.name] if section.has_own_problems else {}
            with located(f"{section.kind}.{section.name}"):
                found.append(calls.prepare(section, self.setup, several, store, self.client))
        return found

    def check(self, imported: Callable[[], set[str]]) -> None:
        """Check every call, and make the record. `imported` lists the files of the user's modules so far."""
        with located("problem"):
            self.record = folder.record(self.config, self.sections, self.setup.problem, recorded := imported())
        try:
            home = self.choose_folder(self.out)
        except InputError:  # a mistake in the config is the one to hear of first
            home = self.choose_folder(None)
        self.calls_in(home)
        if imported() != recorded:  # by a function of the user's, when it was first called
            self.record = folder.record(self.config, self.sections, self.setup.problem, imported())

    def choose_folder(self, out: str | Path | None) -> Path:
        return folder.choose(self.config.name, out, self.record, self.files)

    def run(self, progress: NamedProgress | None = None) -> Results:
        home = folder.claim(self.config.name, self.out, self.record, self.files)
        results = Results(self.config, self.setup.problem, self.setup.design, home)
        stores = [folder.files_of(section, self.config)[""] for section in self.sections if section.kind != "runs"]
        with report.writing(home):
            folder.copy_finished_sweeps(self.config.name, home, self.record, stores)
            for section, call in zip(self.sections, self.calls_in(home), strict=True):
                _keep(results, section, call(progress and partial(progress, section.name)))
            self._report(results)
        return results

    def _report(self, results: Results) -> None:
        dpi = {name: figure.dpi for name, figure in self.figures.items()}
        pictured = {name: figure.only_run for name, figure in self.figures.items() if figure.only_run is not None}
        writer = report.Writer(results.folder, self.formats, dpi, pictured)
        if self.has_explorer:
            with report.noting_failure(writer.notes, "There is no explorer"):
                writer.explorer = exploring.page(self.config).html
        figure_plan.compose(self.figures, results, writer)
        _explain(results)
        if self.findings:
            with report.noting_failure(results.notes, "There are no findings"):
                results.findings = _findings(self.findings, results)
        results.report = writer.finish(results.overview())
        results.figures, results.notes = writer.drawn, results.notes + writer.notes


def _keep(results: Results, section: sections.Section, result: Any) -> None:
    """Add a section's result to `results`, and write what its call has not stored."""
    name = section.name
    files = {ending: results.folder / file for ending, file in folder.files_of(section, results.config).items()}
    getattr(results, section.kind)[name], results.files[section.kind, name] = result, files
    if section.kind == "runs":
        folder.write_run(result, name, files[""])
        if count := section.settings.get("first_steps"):
            results.blackboards[name] = first_steps(result, count)
    if section.kind == "comparisons":
        comparisons.write_tables(result, files)
        results.failures[name] = comparing.explanations(result, section.to_explain(), results.notes)


def _explain(results: Results) -> None:
    for name, run in list(results.runs.items())[:MAX_EXPLAINED]:
        with report.noting_failure(results.notes, f"There is no explanation of {name}"):
            results.explanations[name] = advising.with_flags(explain(run), run, results.config, name)
    if len(results.runs) > MAX_EXPLAINED:
        results.notes.append(f"Only the first {MAX_EXPLAINED} runs are explained; jaxgd.explain takes any other.")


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
