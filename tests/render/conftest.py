import pytest

from tests.render.checkouts import Checkout
from tests.sources.servers import serving
from towpath.render.rendering import LiveTarget


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout").mkdir()
    return Checkout(tmp_path / "checkout", tmp_path / "cache")


@pytest.fixture
def web(tmp_path):
    (tmp_path / "web").mkdir()
    with serving(tmp_path / "web") as server:
        yield server


@pytest.fixture
def live(cluster, namespace):
    cluster.kubectl("create", "namespace", namespace)

    async def read(_api_version, kind, name):
        return cluster.get(kind, name, namespace)

    def target(*, installed=False, generated=None):
        async def is_installed():
            return installed

        return {
            "namespace": namespace,
            "live": LiveTarget(cluster.kubeconfig, is_installed, generated or {}, read),
        }

    return target
