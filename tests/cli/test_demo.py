"""`minijax demo` and the options of the command itself."""

import re

import pytest

import minijax
from minijax.cli.main import main


def test_the_tour_runs_and_its_network_learns(capsys):
    main(["demo"])
    output = capsys.readouterr().out
    assert re.findall(r"^(\d)\. ", output, re.MULTILINE) == list("12345")
    assert "jit(vmap)" in output
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < 0.01 < losses[0]


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert minijax.__version__ in capsys.readouterr().out
