import contextlib
import tomllib
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxgd
from jaxgd import experiment
from jaxgd.errors import InputError
from jaxgd.execution.options import Options
from jaxgd.problems import KINDS

GD = 'steps = 5\noptimizer = "gd"\nlearning_rate = 0.1\n'
LINE = "x = [[0, 1], [1, 0], [2, 2], [3, 1]]\ny = [0, 1, 0, 1]\n"
MINE = """
import jax, jax.numpy as jnp, optax
def loss(p, data, decay=0.0): return jnp.mean((data[0] * p["a"] - data[1]) ** 2) + decay * p["a"] ** 2
def start(key): return {"a": jax.random.normal(key)}
def line_start(key): return {"b": jax.random.normal(key), "w": jnp.ones(2)}
def halved(learning_rate): return optax.sgd(learning_rate / 2)
def twice(p): return 2 * p["a"]
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lab").mkdir()
    Path("lab/mine.py").write_text(MINE)


def loaded(text, *overrides):
    Path("lab/trial.toml").write_bytes(text.encode())
    return experiment.load("lab/trial.toml", overrides)


def results(text, *overrides):
    return experiment.prepare(loaded(text, *overrides))()


def close(actual, expected):
    chex.assert_trees_all_close(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
def test_every_problem_equals_its_python_call(kind):
    keys = {"quadratic": "eigenvalues = [1, 3]\nrotation_seed = 1\n", "network": f"{LINE}hidden = [2]\n"}
    keys |= dict.fromkeys(["least_squares", "logistic", "softmax"], f"{LINE}l2 = 0.5\nintercept = false\n")
    own = keys.get(kind, "")
    run = results(f'{GD}[problem]\nkind = "{kind}"\n{own}[runs.one]', "learning_rate=.001").runs["one"]
    close(run.params, jaxgd.descend(KINDS[kind](**tomllib.loads(own)), jaxgd.gd(0.001), steps=5).params)


def test_schedules_chains_and_groups_equal_an_optax_loop():
    found = results(f"""{GD}init = 1\n[problem]\nkind = "least_squares"\n{LINE}
        [runs.scheduled]
        optimizer = "optax.adam"
        learning_rate = {{ schedule = "cosine_decay_schedule", init_value = 0.1, decay_steps = 8 }}
        chain = {{ zero_nans = {{}}, clip_by_global_norm = {{ max_norm = 0.5 }} }}
        [runs.grouped]
        learning_rate = {{ b = 0.0, w = 0.01 }}""")
    with jax.enable_x64():
        optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(optax.cosine_decay_schedule(0.1, 8)))
        params = {"b": np.ones(()), "w": np.ones(2)}
        state = optimizer.init(params)
        for _ in range(5):
            updates, state = optimizer.update(jax.grad(found.problem)(params), state)
            params = optax.apply_updates(params, updates)
        close(found.runs["scheduled"].params, params)
    assert found.runs["grouped"].params["b"] == 1 > found.runs["grouped"].params["w"][0]


def test_a_users_loss_start_optimizer_and_metric_are_found_beside_the_config():
    Path("lab/rows.csv").write_text("x,y\n1,-1\n2,1\n")
    text = f"""{GD}figures = false\ninit = "mine.py:start"\nmetrics = ["mine.py:twice"]
        [problem]\nkind = "mine.py:loss"\ndata = "rows.csv"\ndecay = 0.5
        [runs.one]\noptimizer = "mine.py:halved"\ninit = 1\nsteps = 1
        [sweeps.seeds]\nseed = [0, 1]\nsteps = 0"""
    found = results(text)
    # The gradient at a = 1 is 4 from the data and 1 from the decay.
    close((found.runs["one"].params["a"], found.runs["one"].metrics["twice"]), (0.75, 1.5))
    with jax.enable_x64():
        close(
            found.sweeps["seeds"]["params.a"].values, np.array([jax.random.normal(jax.random.key(n)) for n in (0, 1)])
        )
    assert results(text).folder == found.folder
    Path("lab/rows.csv").write_text("x,y\n1,-1\n2,3\n")
    Path("lab/mine.py").write_text(MINE)
    changed_data = results(text).folder
    Path("lab/mine.py").write_text(MINE.replace("/ 2", "/ 4"))
    assert len({found.folder, changed_data, results(text).folder}) == 3


def test_the_functions_of_one_file_share_its_data():
    Path("lab/drawn.py").write_text(
        "from __future__ import annotations\nimport dataclasses, random\n"
        "@dataclasses.dataclass\nclass Data:\n    centre: float\n"
        "DATA = Data(random.random())\n"
        "def loss(p): return (p - DATA.centre) ** 2\ndef gap(p): return (p - DATA.centre) ** 2"
    )
    text = f'{GD}init = 2\nfigures = false\nproblem.kind = "drawn.py:loss"\n[runs.one]\nmetrics = "drawn.py:gap"'
    run = results(text).runs["one"]
    close(run.metrics["gap"], run.loss)


def test_what_a_metrics_file_imports_is_recorded():
    Path("lab/jaxgd_test_scale.py").write_text("SCALE = 3")
    Path("lab/score.py").write_text("from jaxgd_test_scale import SCALE\ndef far(p): return SCALE * p['x']")
    found = results(f'{GD}figures = false\nproblem.kind = "beale"\n[runs.one]\nmetrics = "score.py:far"')
    files = tomllib.loads((found.folder / "resolved.toml").read_text())["provenance"]["files"]
    assert {Path(file).name for file in files} == {"score.py", "jaxgd_test_scale.py"}


def test_rows_with_a_missing_value_are_dropped_on_request():
    Path("lab/gaps.csv").write_text("x,y\n0,1\n1,\n2,5\n,4\n3,8\n")
    found = results(
        f'{GD}figures = false\n[runs.one]\n[problem]\nkind = "least_squares"\ndata = "gaps.csv"',
        "problem.missing=drop",
        "metrics.again.data=lab/gaps.csv",
    )
    close(
        found.runs["one"].params,
        jaxgd.descend(jaxgd.least_squares([0, 2, 3], [1, 5, 8]), jaxgd.gd(0.1), steps=5).params,
    )
    assert "Dropped 2 rows of 5" in " ".join(found.summary()["notes"])
    close(found.runs["one"].metrics["again"], found.runs["one"].loss)


def test_a_random_start_keeps_a_built_in_problems_optimum():
    text = f'{GD}[problem]\nkind = "least_squares"\n{LINE}[runs.one]\ninit = "mine.py:line_start"'
    found = results(text, "steps=20_000", "tolerance=1e-6")
    assert (found.runs["one"].status, found.runs["one"].path["w"][0].tolist()) == ("converged", [1, 1])


def test_a_held_out_file_is_scored_with_the_training_classes_and_no_penalty():
    Path("lab/train.csv").write_text("hours,passed\n1,no\n2,yes\n3,no\n4,yes\n")
    Path("lab/test.csv").write_text("passed,hours\nyes,1\nYES,5\n")
    run = results(f"""{GD}[problem]\nkind = "logistic"\ndata = "train.csv"\nl2 = 1
        [runs.one.metrics]
        held_out = {{ data = "test.csv" }}
        right = {{ data = "test.csv", measure = "accuracy" }}""").runs["one"]
    logits = run.params["b"] + run.params["w"] * np.array([1, 5])
    close(run.metrics, {"held_out": np.logaddexp(0, -logits).mean(), "right": (logits > 0).mean()})


def test_sweeps_take_points_samples_curves_and_a_default_vector_start():
    text = f"""{GD}init.w = [2, 3]\ncurve = 4\nrecord = ["gradients", "state"]
        [problem]\nkind = "least_squares"\n{LINE}
        [runs.one]\ndtype = "float32"\nbatch_size = 2\nevery = 5
        [sweeps.listed]\npoints = [{{ problem.l2 = 0.0 }}, {{ problem.l2 = 1.0 }}]
        [sweeps.drawn]\nsample = 3\nlearning_rate = {{ log = [0.01, 0.1] }}"""
    found = results(text)
    assert found.runs["one"].history["gradients"]["w"].shape == (2, 2)
    assert found.runs["one"].params["w"].dtype == np.float32
    assert found.sweeps["drawn"]["loss_curve"].sizes == {"point": 3, "step": 4}
    close(
        found.sweeps["listed"]["loss_curve"].values[:, 0], (3**2 + 1**2 + 10**2 + 8**2) / 4 + np.array([0, 2**2 + 3**2])
    )
    again = experiment.prepare(experiment.load(found.folder / "resolved.toml"))()
    assert again.sweeps["listed"].equals(found.sweeps["listed"])


def test_settings_lie_over_defaults():
    text = f'{GD}init = {{ b = 1, w = 2 }}\n[runs."lr 0.1"]\ninit = 0\n[runs.b]\nlearning_rate.w = 3'
    config = loaded(text, "runs.lr 0.1.steps=7", "init.w[1]=4", "runs.c.optimizer=adagrad")
    first, second, third = (config.resolved("runs", name) for name in config.sections["runs"])
    assert first == {"steps": 7, "optimizer": "gd", "learning_rate": 0.1, "init": 0, "init.w[1]": 4}
    assert "learning_rate" not in second
    assert (third["optimizer"], third["init.b"]) == ("adagrad", 1)
    assert loaded("\ufeff" + text.replace("\n", "\r\n")) == loaded(text)


def test_a_step_size_in_a_name_is_met_with_its_fix():
    with pytest.raises(InputError, match=r'trial.toml: .* \[runs."gd_0.1"\]'):
        results(f'[problem]\nkind = "beale"\n[runs.gd_0.1]\n{GD}')


def test_values_as_python_writes_them_are_shown_in_a_file_and_taken_from_set():
    with pytest.raises(InputError, match="in `figures = False`; write values as in"):
        loaded("steps = 1\nfigures = False\n")
    assert loaded("", "figures=False").figures == {}


def test_the_blackboard_shows_the_first_adagrad_step_of_lesson_one():
    config = experiment.load("linear_regression", ["steps=10", "runs.adagrad.first_steps=1", "figures=false"])
    board = experiment.prepare(config)().blackboards["adagrad"]
    x, y = np.array(config.problem["x"]), np.array(config.problem["y"])
    gradient = 2 * np.sum(-120 - 4 * x - y)
    assert board.columns == ["step", "parameter", "value", "gradient", "sum_of_squares", "step size"]
    close(board.rows[0][2:], [-120, gradient, 0, 1 / abs(gradient)])
    close([board.rows[2][2], board.rows[2][4]], [-119, gradient**2])


KEYS = """steps init init.w init.w[0] init[0] optimizer learning_rate learning_rate.num learning_rate.schedule seed
tolerance batch_size dtype metrics metrics.m metrics.m.data record every first_steps curve points sample threads chain
chain.clip problem problem.l2 kind x y x[0] data l2 intercept reduction target missing dpi budget seeds by optimizers
optimizers.gd optimizers.gd.learning_rate runs sweeps provenance description"""
keys = st.sampled_from(KEYS.split()) | st.text(max_size=4)
words = st.sampled_from(["gd", "accuracy", "network", "quadratic", "rosenbrock", "mine.py:loss", "mine.py:start"])
numbers = st.integers(-2, 9) | st.sampled_from([0.5, 1e300, float("nan"), float("inf"), 2**63 - 1])
values = st.recursive(
    numbers | words | st.booleans() | st.dates() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(keys | st.sampled_from(["log", "num"]), inner, max_size=2)
    ),
    max_leaves=4,
)
places = st.sampled_from(["", "problem", "runs.a", "sweeps.a", "comparisons.a"])
FULL = f"""{GD}[problem]\nkind = "least_squares"\n{LINE}[runs.a]\n[sweeps.a]\nlearning_rate = [0.1, 0.2]
[comparisons.a]\nbudget = 2\nseeds = 1\noptimizers.gd.learning_rate.log = [0.1, 1]"""


@settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(places, keys, values, st.booleans())
def test_any_setting_is_accepted_or_refused_as_bad_input_and_checking_writes_nothing(place, key, value, in_file):
    tables = table = tomllib.loads(FULL)
    for name in filter(None, place.split(".")):
        table = table[name]
    overrides = []
    if in_file:
        table[key] = value
    else:
        text = tomli_w.dumps({"v": [[value]]}).removeprefix("v = ").strip()[1:-1].strip()[1:-2].strip().rstrip(",")
        overrides = [f"{place}.{key}={text}".removeprefix(".")]
    with contextlib.suppress(InputError):
        experiment.prepare(loaded(tomli_w.dumps(tables), *overrides))
    assert not Path("results").exists()


def test_the_backend_reaches_runs_sweeps_and_comparisons(monkeypatch):
    seen, context = set(), Options.context.fget
    monkeypatch.setattr(Options, "context", property(lambda options: seen.add(options.backend) or context(options)))
    usual = results(FULL, "figures=false")
    assert seen == {"auto"}
    seen.clear()
    found = results(FULL, "figures=false", "backend=reference")
    assert seen == {"reference"}
    close(found.runs["a"].params, usual.runs["a"].params)
    close(found.sweeps["a"]["loss"].values, usual.sweeps["a"]["loss"].values)
    close(found.comparisons["a"].winner.median, usual.comparisons["a"].winner.median)
