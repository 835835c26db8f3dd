import pytest

from tests.agent.conftest import harness
from tests.formats.samples import RELEASES

__all__ = ["harness"]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param
