import sys

import pytest

from gkviz.arrays.backends import unavailable


@pytest.fixture
def stand_in(monkeypatch):
    """Puts the stand-in in CuPy's place, and gives it."""
    pytest.importorskip("cupy")
    from tests.runtime.gpu.stand_in_cuda import MODULES

    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    return MODULES["cupy"]


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """A test that takes this runs on the stand-in, and with `-m gpu` on the real CuPy."""
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    if error := unavailable("cupy"):
        pytest.exit(f"-m gpu: {error}", returncode=1)
    return sys.modules["cupy"]


@pytest.fixture
def transfers(stand_in):
    """The stand-in's copies to the GPU, and those to the host, for each of which the host waits."""
    from tests.runtime.gpu.stand_in import transfers

    transfers.clear()
    return transfers


@pytest.fixture
def launched(stand_in):
    from tests.runtime.gpu.stand_in_streams import launched

    launched.clear()
    return launched
