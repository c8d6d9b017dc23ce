"""What only a config's comparisons need: their own problems, and explanations of their failures."""

from jaxgd.analysis import Explanation, explain
from jaxgd.comparison import Benchmark, Comparison
from jaxgd.errors import InputError, located, unknown
from jaxgd.experiment.config.dotted import head
from jaxgd.experiment.config.schema import NameList
from jaxgd.experiment.config.sections import Section
from jaxgd.experiment.output.report import noting_failure
from jaxgd.experiment.work import problem
from jaxgd.names import within
from jaxgd.problems.suites import suite
from jaxgd.usercode import Load
from jaxgd.validation import validate

_MAX_EXPLAINED = 6


def problems_of(section: Section, load: Load) -> dict[str, problem.Setup]:
    """Those of its `suite`, or of them the ones that `problems` lists, and then each table under `problems`."""
    tables = within("problems", section.settings)
    found = suite(section.settings["suite"]) if "suite" in section.settings else {}
    if "" in tables:
        names = validate("problems", tables.pop(""), NameList)
        if missing := [name for name in names if name not in found]:
            raise InputError(f"problems: {unknown('problem of the suite', missing[0], found)}")
        found = {name: found[name] for name in names}
    setups = {name: problem.Setup(each, load) for name, each in found.items()}
    for name in dict.fromkeys(map(head, tables)):
        with located(f"problems.{name}"):
            if name in setups:
                raise InputError("the suite has a problem of that name; rename this one")
            setups[name] = problem.build(within(name, tables), load)
    if not setups:
        raise InputError('it has no problems; give suite = "classic", or tables such as problems.a = {kind = "beale"}')
    return setups


def explanations(
    result: Comparison | Benchmark, optimizers: list[str], notes: list[str]
) -> dict[tuple[str, str], Explanation]:
    """By problem and optimizer, for the failures of these optimizers that took the most seeds."""
    benchmark, found = Benchmark.of(result), {}
    commonest = {
        (name, each.optimizer): each
        for name, failures in (benchmark.failures() if optimizers else {}).items()
        for each in reversed(failures)
        if each.optimizer in optimizers and each.status != "converged"  # at another minimum, there is no more to say
    }
    for (name, optimizer), failure in sorted(commonest.items(), key=lambda item: -len(item[1].seeds))[:_MAX_EXPLAINED]:
        with noting_failure(notes, f"There is no explanation of {optimizer} on {name}"):
            found[name, optimizer] = explain(benchmark[name].results[optimizer].replay(failure.seeds[0]))
    return found
