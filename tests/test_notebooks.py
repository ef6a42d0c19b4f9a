"""The notebooks run, and are stored with all their outputs and with no path of any machine."""

import json
import re
from pathlib import Path

import pytest

from notebooks.execute import FOLDER, executed

NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda x: x.stem)
ABSOLUTE_PATH = re.compile(r"(?<![\w.:/<])/(tmp|home|root|Users|usr|var|opt)/|site-packages")


def check_outputs(cells):
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    for output in outputs:
        assert output["output_type"] != "error"
        texts = [v for kind, v in output.get("data", {}).items() if kind.startswith("text/")]
        text = re.sub(r'base64,[^"]*', "", "".join(map("".join, [*texts, output.get("text", "")])))
        assert not ABSOLUTE_PATH.search(text)
        assert f"{FOLDER.parent}/" not in text
        assert "install pygraphviz" not in text


@NOTEBOOKS
def test_stored_outputs(path: Path):
    check_outputs(json.loads(path.read_text("utf-8"))["cells"])


@NOTEBOOKS
def test_runs(path: Path, tmp_path):
    notebook = executed(path, SMALL_NOTEBOOKS="1", HF_HUB_OFFLINE="1", IPYTHONDIR=str(tmp_path))
    check_outputs(notebook.cells)
    if path.stem == "1_quick_start":
        assert re.search(r"source +In\[3\]:\d+", str(notebook.cells))
