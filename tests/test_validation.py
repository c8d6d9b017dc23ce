import re

import jax.numpy as jnp
import numpy as np
import pytest

from jaxgd import InputError
from jaxgd.execution.options import Options
from jaxgd.experiment.config.schema import RunOptions
from jaxgd.validation import check_int


@pytest.mark.parametrize("value", [1000, 1e3, np.int32(1000), np.array(1000.0), jnp.array(1000)])
def test_a_whole_number_of_any_type_becomes_an_int(value):
    found = check_int("steps", value)
    assert (found, type(found)) == (1000, int)


@pytest.mark.parametrize("value", [True, "5", 2.5, np.nan, np.inf, None, [1], np.ones(1), 1j])
def test_anything_else_is_not_a_whole_number(value):
    with pytest.raises(InputError, match="steps must be a whole number, not"):
        check_int("steps", value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "it has no steps"),
        ({"steps": -1}, "steps must be zero or more, not negative, but is -1"),
        ({"steps": 3e9}, "steps must be at most 2,000,000,000, but is 3000000000"),
        ({"steps": 1, "batch_size": 0}, "batch_size must be at least 1, but is 0"),
        ({"steps": 1, "tolerance": 2}, "tolerance must be a relative error, between 0 and 1, not 2"),
        ({"steps": 1, "record": [1]}, "record must be a name or a list of names, not [1]"),
        ({"steps": 1, "backend": "referance"}, "unknown backend 'referance'; did you mean 'reference'?"),
        ({"steps": 1, "backend": [1]}, "unknown backend [1]; choose from auto, reference"),
    ],
)
def test_a_bad_option_gets_one_sentence(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Options(**RunOptions.read(table))


def test_only_the_options_that_were_given_are_passed_on():
    assert RunOptions.read({"steps": 1e2, "momentum": 0.9}) == {"steps": 100}
