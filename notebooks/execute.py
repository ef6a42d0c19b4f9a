"""Execute notebooks and store them with their outputs: those that are named, or else all.

With SMALL_NOTEBOOKS set, as in the tests, the notebooks use small sizes and download nothing.
"""

import os
import sys
from pathlib import Path

import matplotlib.font_manager  # noqa: F401  (its first import may print a note; not in a cell)
import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
# Warnings and progress bars would be stored with this machine's paths, or many times over.
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}


def executed(path: Path, **environment: str) -> nbformat.NotebookNode:
    """The notebook with fresh outputs. It is an error if a cell fails or warns."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=1200, record_timing=False, coalesce_streams=True)
    client.execute(cwd=FOLDER, env=os.environ | QUIET | environment)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.get("name") == "stderr":
                raise RuntimeError(f"A cell of {path.name} wrote to stderr: {output.text}")
    return notebook


def main() -> None:
    for path in list(map(Path, sys.argv[1:])) or sorted(FOLDER.glob("*.ipynb")):
        print(path.name, flush=True)
        nbformat.write(executed(path, MINIJAX_CACHE_DIR="off"), path)


if __name__ == "__main__":
    main()
