"""ONNX's own node tests, and the figures that docs/onnx.md gives for them."""

import dataclasses
import re
from pathlib import Path

import numpy as np

import minijax.onnx.operators  # noqa: F401
from minijax.onnx.registry import OPERATORS
from tests.onnx import conformance

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()


# Their expected values hold the rounding error of a 32-bit transform, beyond their own tolerance.
INEXACT_CASES = {"test_dft_inverse", "test_dft_inverse_opset19"}


def with_exact_result(case):
    arguments, (stored,) = case.data_sets[0]
    exact = np.fft.ifft(arguments[0].astype(np.float64) @ [1, 1j], axis=1)
    exact = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    np.testing.assert_allclose(stored, exact, atol=1e-5)
    return dataclasses.replace(case, data_sets=[(arguments, [exact])])


def test_no_value_is_wrong_and_the_docs_have_the_counts():
    """One test, so that the cases are built and run by one worker alone."""
    cases = conformance.all_cases()
    results = conformance.outcomes(cases)
    mended = [with_exact_result(case) for case in cases if case.name in INEXACT_CASES]
    judged = results | conformance.outcomes(mended)
    assert {name: text for name, (kind, text) in judged.items() if kind == "failed"} == {}
    assert len(conformance.operators_passed(cases, results)) >= 150
    assert conformance.summary(cases, results) in PAGE


def test_the_docs_list_the_operators():
    section = PAGE.partition("## Operators")[2].partition("\n\n### ")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if line.startswith("| ")][2:]
    assert sorted(re.findall(r"\w+", " ".join(rows))) == sorted(OPERATORS)
    assert f"{len(OPERATORS)} operators" in section
