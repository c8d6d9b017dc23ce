"""The core by itself, and that the public calls run it."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from plain import LESSON_START, LESSON_X, LESSON_Y, two_classes
from scipy import special

import jaxgd
from jaxgd.core import grid, loop, losses
from jaxgd.core.minibatch import batch_rows
from jaxgd.core.step import Descent

LESSON = jaxgd.least_squares(LESSON_X, LESSON_Y, "sum")


def test_the_losses_equal_their_formulas():
    random = np.random.default_rng(0)
    logits, y = 3 * random.normal(size=(7, 3)), random.integers(3, size=7)
    share, is_first = special.expit(logits[:, 0]), y == 0
    with jax.enable_x64():
        found = losses.binary_cross_entropy(logits[:, 0], 1.0 * is_first), losses.softmax_cross_entropy(logits, y)
        expected = -np.log(np.where(is_first, share, 1 - share)), -special.log_softmax(logits, axis=1)[range(7), y]
        chex.assert_trees_all_close(found, expected, rtol=1e-12)
    with pytest.raises(AssertionError, match="different shapes"):
        losses.squared_error(np.ones((7, 1)), np.ones(7))


def test_a_step_gives_the_loss_its_key_step_and_state_and_projects_the_update():
    x, y = two_classes(rows=12)

    def loss(w, batch, key, step, mean):
        outputs = (batch[0] * jax.random.bernoulli(key, 0.8, batch[0].shape)) @ w
        return jnp.mean((outputs - mean - batch[1]) ** 2) / (1 + step), 0.9 * mean + 0.1 * outputs.mean()

    with jax.enable_x64():
        project, w, mean = optax.projections.projection_simplex, jnp.array([0.3, 0.7]), jnp.zeros(())
        descent = Descent(
            loss, optax.with_extra_args_support(optax.sgd(0.2)), (x, y), 4, 7, project=lambda w, _: project(w)
        )
        end, _ = loop.run(lambda state: descent.step(state)[0], lambda state: None, descent.init(w, mean), 1, 5)
        for step in range(5):
            rows, key = batch_rows(7, step, 12, 4), jax.random.fold_in(jax.random.key(7), step)
            gradient, mean = jax.grad(loss, has_aux=True)(w, (x[rows], y[rows]), key, step, mean)
            w = project(w - 0.2 * gradient)
        chex.assert_trees_all_close((end.params, end.model_state), (w, mean), rtol=1e-12)


@pytest.mark.parametrize("unroll", [1, 4])
def test_strides_of_any_length_take_that_many_steps(unroll):
    end, seen = loop.run(lambda n: n + 1, lambda n: n, 0, jnp.array([0, 3, 9, 0, 4]), 5, unroll)
    assert (end, seen.tolist()) == (16, [0, 3, 12, 12, 16])


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_public_calls_run_the_core(backend, monkeypatch):
    """With a core that is made to go wrong in a known way."""
    run, column = loop.run, grid.column_of_losses
    monkeypatch.setattr(loop, "run", lambda step, *rest: run(lambda state: step(step(state)), *rest))
    monkeypatch.setattr(grid, "column_of_losses", lambda *arguments: -column(*arguments))
    centre = {"auto": 0.1234, "reference": 0.2345}[backend]  # so that no other test shares what is compiled here
    problem = jaxgd.Problem(lambda p: (p["x"] - centre) ** 2, {"x": centre + 1})
    ends = [
        jaxgd.descend(problem, jaxgd.gd(0.25), steps=1, backend=backend).params["x"],
        jaxgd.sweep(problem, "gd", {"learning_rate": [0.25]}, steps=1, backend=backend)["params.x"].item(),
    ]
    chex.assert_trees_all_close(ends, [centre + 0.25] * 2, rtol=1e-12)
    chex.assert_trees_all_close(jaxgd.surface(problem, {"x": [centre + 2]}, backend=backend).item(), -4.0, rtol=1e-12)


def test_the_reference_backend_compresses_no_data():
    problem = jaxgd.least_squares(LESSON_X, LESSON_Y, "sum")
    runs = [
        jaxgd.descend(problem, jaxgd.gd(1e-6), steps=50, init=LESSON_START, backend=b) for b in ("reference", "auto")
    ]
    assert [len(run.objective.data[1]) for run in runs] == [10, 2]
    chex.assert_trees_all_close(runs[0].path, runs[1].path, rtol=1e-11)
    with pytest.raises(jaxgd.InputError, match="did you mean 'reference'"):
        jaxgd.descend(problem, jaxgd.gd(1e-6), steps=1, backend="referense")


@pytest.mark.parametrize("options", [{"batch_size": 25}, {"batch_size": 3, "seed": 4}, {"init": {"w": 2}}, {"init": 1}])
def test_scan_takes_what_descend_takes(options):
    with jax.enable_x64():
        found = jax.device_get(jaxgd.scan(LESSON, jaxgd.gd(1e-7), steps=7, **options).params)
    chex.assert_trees_all_close(found, jaxgd.descend(LESSON, jaxgd.gd(1e-7), steps=7, **options).params, rtol=1e-11)


def test_scan_refuses_a_traced_start_that_leaves_parameters_out():
    with pytest.raises(jaxgd.InputError, match="must hold all the parameters"):
        jax.grad(lambda w: jaxgd.scan(LESSON, jaxgd.gd(1e-7), steps=1, init={"w": w}).loss)(1.0)


def test_a_problem_is_called_in_float64():
    value = LESSON({"b": jnp.float32(1), "w": 0.1})
    assert value.dtype == np.float64
    chex.assert_trees_all_close(value, np.sum((1 + 0.1 * LESSON_X - LESSON_Y) ** 2), rtol=1e-14)
    assert jax.grad(LESSON)({"b": 1.0, "w": 0.1})["w"].dtype == np.float32  # the user's own trace keeps its precision
