import itertools

import onnx
import pytest

import minijax


@pytest.fixture
def save(tmp_path):
    """Write a model, given as a message or as a graph in ONNX's text format; return its path."""
    numbers = itertools.count()

    def write(model, opset=18, **options):
        if isinstance(model, str):
            header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
            model = onnx.parser.parse_model(f"{header}\n{model}")
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path, **options)
        return path

    return write


@pytest.fixture
def load(save):
    return lambda *args, **options: minijax.onnx.load(save(*args, **options))
