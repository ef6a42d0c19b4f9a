import contextlib
import os
from unittest import mock

import pytest

from minijax.core.devices import device_of, forget_default
from tests.gpu.assembler import assemble
from tests.gpu.stand_in import simulated


@contextlib.contextmanager
def gpu_by_default():
    try:
        with mock.patch.dict(os.environ, MINIJAX_PLATFORM="gpu"):
            forget_default()
            yield device_of("gpu")
    finally:
        forget_default()


@pytest.fixture
def simulator():
    """The counters of the simulated GPU. All PTX that the test loads must assemble."""
    with simulated() as counters, gpu_by_default():
        yield counters
    assemble(counters.modules)


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    """A GPU, as the default device."""
    if request.param == "simulated":
        counters, device = request.getfixturevalue("simulator"), device_of("gpu")
        with mock.patch.object(device, "counters", counters, create=True):
            yield device
        return
    try:
        device_of("gpu")
    except RuntimeError as error:
        pytest.skip(str(error))
    with gpu_by_default() as device:
        yield device
