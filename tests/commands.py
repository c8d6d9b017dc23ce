"""Runs the command line as a user would, in an empty folder."""

import json

import pytest
from typer.testing import CliRunner

from jaxgd.cli import app


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))


def jaxgd(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def as_json(*arguments):
    result = jaxgd(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)
