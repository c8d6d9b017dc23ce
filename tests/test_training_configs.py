"""Configs with epochs, model state, constraints and problems that a function builds, against their Python calls."""

import shlex
from pathlib import Path

import chex
import numpy as np
import pytest
from commands import as_json, empty_folder  # noqa: F401

import jaxgd
from jaxgd import experiment

X, Y = [0, 1, 2, 3, 4, 5], [1, 3, 5.5, 7, 9, 10]
GD = 'figures = false\noptimizer = "gd"\nlearning_rate = 0.02\n'
MINE = """
import jax.numpy as jnp, numpy as np, jaxgd
def bowl(size): return jaxgd.Problem(lambda w, centre=0.0: jnp.sum((w - centre) ** 2), np.ones(size))
def counting(p, *, model_state): return p["x"] ** 2, {"total": model_state["total"] + p["x"]}
"""


def results(text, *overrides):
    Path("mine.py").write_text(MINE)
    Path("trial.toml").write_text(GD + text)
    return experiment.prepare(experiment.load("trial.toml", overrides))()


def test_bounds_and_epochs_survive_the_resolved_config_and_its_advice_can_be_pasted():
    problem = (
        f'[problem]\nkind = "least_squares"\nx = {X}\ny = {Y}\nl1 = 0.1\nbounds = [{{w = 0}}, {{w = 1.5, b = inf}}]'
    )
    Path("a.toml").write_text(f'{GD}{problem}\n[runs.one]\nepochs = 10\nbatch_size = 2\nsampling = "in_order"')
    first = as_json("run", "a.toml", "--out", "first")["runs"]["one"]
    again = experiment.prepare(experiment.load("first/resolved.toml"))().runs["one"]
    same = jaxgd.least_squares(X, Y, l1=0.1, bounds=({"w": 0}, {"w": 1.5}))
    run = jaxgd.descend(same, "gd", {"learning_rate": 0.02}, steps=30, batch_size=2, sampling="in_order")
    chex.assert_trees_all_close(first["params"], again.params, run.params, rtol=1e-12)
    flags = shlex.split(first["explanation"]["advice"][0]["paste"])[1::2]
    assert experiment.prepare(experiment.load("a.toml", flags))().runs["one"].loss < run.loss


def test_a_projection_takes_arguments_and_can_be_replaced():
    text = 'steps = 1\ninit = 3\n[problem]\nkind = "x^2 + y^2"\nproject = {kind = "l2_ball", scale = 2}\n[runs.one]'
    chex.assert_trees_all_close(results(text).runs["one"].params["x"], np.sqrt(2), rtol=1e-12)
    assert results(text, "problem.project=", "problem.bounds=[2.9, inf]").runs["one"].params["x"] == 2.9
    with pytest.raises(jaxgd.InputError, match="project failed"):
        results(text, "problem.project.radius=1")


def test_a_function_builds_the_problem_and_its_numbers_follow_each_size():
    text = (
        '[problem]\nmake = "mine.py:bowl"\nsize = 1\ncentre = 3\n[sweeps.all]\nproblem.size = [1, 2]\nepochs = [0, 1]'
    )
    table = results(f"{text}\nkeep_params = false").sweeps["all"].transpose("problem.size", "epochs")
    chex.assert_trees_all_close(table["loss"].values, np.outer([1, 2], [4, 1.92**2]), rtol=1e-12)


def test_a_models_state_is_given_and_stored():
    text = 'steps = 2\n[problem]\nkind = "mine.py:counting"\ninit = {x = 1.0}\nmodel_state = {total = 0.0}\n[runs.one]'
    results(text)
    stored = as_json("run", "trial.toml", "--set", "problem.model_state.total=5")["runs"]["one"]["file"]
    chex.assert_trees_all_close(jaxgd.storage.open(stored)["model_state.total"].item(), 6.96, rtol=1e-12)
