"""Copies of a problem that the user's later edits cannot reach."""

import copy
from typing import Any

import jax
import numpy as np

from jaxgd._compiler import Snapshot
from jaxgd.arrays import as_numbers, frozen, is_frozen, keys_as_data
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, call_user_code
from jaxgd.names import Tree, join, named_leaves


def snapshot(problem: Problem, name: str = "the loss") -> Problem:
    """The problem as it is now. No later edit of the user's arrays, or of what their loss reads, can change it."""
    if not isinstance(problem, Problem):
        raise InputError(f"the problem must be a jaxgd.Problem, as in Problem(loss, init), not {problem!r:.60}")
    is_fixed = problem.is_built_in or isinstance(problem.loss, Snapshot)
    if is_fixed and all(map(is_frozen, jax.tree.leaves(problem.data))):
        return problem
    leaves = [_frozen_data(name, leaf) for name, leaf in named_leaves(problem.data).items()]
    data = jax.tree.unflatten(jax.tree.structure(problem.data), leaves)
    init = problem.init if problem.has_random_start else jax.tree.map(copy.copy, problem.init)
    loss = problem.loss if is_fixed else Snapshot(problem.loss, name)
    state, bounds = jax.tree.map(copy.copy, (problem.model_state, problem.bounds))
    return problem.replace(
        loss=loss, init=init, data=data, numbers={**problem.numbers}, model_state=state, bounds=bounds
    )


def frozen_state(state: Tree) -> Tree:
    packed = keys_as_data(state)
    for name, leaf in named_leaves(packed).items():
        if np.asarray(leaf).dtype.kind not in "fiub":
            raise InputError(f"{join('model_state', name)} must be an array of real numbers, not {leaf!r:.60}")
    return jax.tree.map(lambda leaf: frozen(np.asarray(leaf)), packed)


def _frozen_data(name: str, leaf: Any) -> np.ndarray:
    array = call_user_code(f"{join('data', name)} must be an array of numbers", lambda: np.asarray(leaf))
    if array.dtype.kind == "f" and np.isfinite(array).all():
        return frozen(array)
    return frozen(array if array.dtype.kind in "biu" else as_numbers(leaf, join("data", name)))
