"""Real services, each started when a test first asks for it and shared from then on."""

import gc
import os
import secrets
import shutil
import signal
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.app import App
from tests.support.launcher import towpath_launcher
from tests.support.launcher.parts import fork_parts
from tests.support.sandbox import running_sandbox
from tests.support.services import ClusterHandle, RegistryHandle, RepositoryHandle
from tests.support.waiting import complete
from towpath.sandbox.clusters import Etcd, LocalCluster
from towpath.sandbox.kafka import KAFKA, Kafka, launch_broker
from towpath.sandbox.processes import Supervisor
from towpath.sandbox.registry.process import Registry
from towpath.sandbox.repository import Repository

_RUNNING, _LAST_USES, _PLACE, _BROKER = (pytest.StashKey() for _ in range(4))
_SERVICES = ("sandbox", "kafka", "cluster")
# Tests name the bus by these parameters, and their fixtures then ask for the broker.
_BUS_PARAMETERS = ("kind", "bus", "bus_url")
# The simulation only computes, so it runs beside the tests that mostly wait for a cluster.
_IN_TURN = ("differential", "drills", "install", "e2e", "agent", "simulation", "kube", "web", "bus")
# Or, where PYTHONDONTWRITEBYTECODE is set, each worker of each run rewrites every file's assertions.
sys.dont_write_bytecode = False


def pytest_configure(config):
    config.stash[_RUNNING] = {service: ExitStack() for service in _SERVICES}
    fork_parts(lambda: str(towpath_launcher().with_name("socket")))
    # The API servers and the other Go programs then spend less on garbage, page faults and looking for work.
    os.environ.setdefault("GOGC", "300")
    os.environ.setdefault("GOMAXPROCS", "1")
    os.environ.setdefault("GODEBUG", "madvdontneed=0")
    untimed = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    settings.register_profile("seeded", derandomize=True, database=None, **untimed)
    settings.load_profile("seeded")
    # Fixtures are torn down on an interrupt, but not when a signal's default action ends the process.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def pytest_collectstart():
    """Collecting the tests makes many objects, and next to no garbage."""
    gc.disable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays with one worker, and so do all that share the sandbox, or the broker.

    Those that need a service come first, so that it can be stopped. Among them the longest start first.
    """
    needs = defaultdict(set)
    for item in items:
        needs[item.path] |= _services_of(item)
    groups = {file: _group(file, services) for file, services in needs.items()}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item.path]))

    def turn(file):
        is_long = file.parent.name in ("drills", "install", "simulation")
        is_early = groups[file] == "sandbox", groups[file] == "kafka", is_long or bool(needs[file])
        return *(not one for one in is_early), _rank(file)

    items.sort(key=lambda item: turn(item.path))


def _services_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_on_kafka = any(parameters.get(name) in ("kafka", "https-kafka") for name in _BUS_PARAMETERS)
    return {*_SERVICES} & {*item.fixturenames, *["kafka"] * is_on_kafka}


def _group(file, services):
    if "sandbox" in services:
        return "sandbox"
    return "kafka" if services == {"kafka"} else f"{file.parent.name}-{file.stem}"


def _rank(file):
    return _IN_TURN.index(file.parent.name) if file.parent.name in _IN_TURN else len(_IN_TURN)


def pytest_collection_finish(session):
    last = {service: place for place, item in enumerate(session.items) for service in _services_of(item)}
    for place, item in enumerate(session.items):
        item.stash[_PLACE] = place
    session.stash[_LAST_USES] = last
    # As the services do. Otherwise each full collection walks over every module and test.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Even an idle service takes time from the tests that follow, and more for all that was left in it."""
    last_uses = item.session.stash[_LAST_USES]
    for service in [one for one, last in last_uses.items() if nextitem and nextitem.stash[_PLACE] > last]:
        del last_uses[service]
        item.config.stash[_RUNNING][service].close()


@pytest.fixture(scope="session")
def supervisor(tmp_path_factory):
    """Runs the shared services. Their logs are in its folder."""
    supervisor = Supervisor(tmp_path_factory.mktemp("services"))
    yield supervisor
    supervisor.kill_all()


@pytest.fixture
def kafka(supervisor, pytestconfig):
    """A test that asks for it unannounced, after it was stopped, gets a new one."""
    if supervisor.process(KAFKA) is None:
        shutil.rmtree(supervisor.home(KAFKA))
        broker = pytestconfig.stash[_BROKER] = Kafka()
        # Nothing restarts it, and a stall must not fence it.
        never_fenced = {"broker.session.timeout.ms": 120_000}
        complete(launch_broker(supervisor, broker.address, broker.settings() | never_fenced))
        pytestconfig.stash[_RUNNING]["kafka"].callback(supervisor.kill, KAFKA)
    return pytestconfig.stash[_BROKER]


@pytest.fixture(scope="session")
def cluster(supervisor, pytestconfig):
    others = set(supervisor.names())
    etcd, cluster = Etcd(), LocalCluster.create(supervisor, "test")
    complete(etcd.launch(supervisor))
    complete(cluster.launch(supervisor, etcd))
    for part in set(supervisor.names()) - others:
        pytestconfig.stash[_RUNNING]["cluster"].callback(supervisor.kill, part)
    return ClusterHandle(cluster.kubeconfig, cluster.name, cluster.registry.address)


@pytest.fixture(scope="session")
def build_registry(supervisor):
    registry = Registry("registry")
    complete(registry.launch(supervisor))
    return RegistryHandle(registry.address)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, pytestconfig):
    """For end-to-end tests. They may kill its parts, so it shares no process with the fixtures above."""
    folder, clusters = tmp_path_factory.mktemp("sandbox"), ["lab", "us", "eu", "ap"]
    with pytestconfig.stash[_RUNNING]["sandbox"] as stack:
        yield stack.enter_context(running_sandbox(folder, clusters, "kafka"))


@pytest.fixture(autouse=True)
def _sandbox_is_left_whole(request):
    sandbox = request.getfixturevalue("sandbox") if "sandbox" in request.fixturenames else None
    yield
    if sandbox:
        sandbox.restore()


@pytest.fixture
def new_app(sandbox, tmp_path):
    return lambda: App(sandbox, tmp_path)


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture(scope="session")
def corpus():
    named = os.environ.get("TOWPATH_CORPUS")
    folder = Path(named or Path(__file__).parents[2] / "shared/corpus").resolve()
    if not folder.is_dir():
        if named:
            pytest.fail(f"TOWPATH_CORPUS names {folder}, which is not a folder", pytrace=False)
        pytest.skip(f"other projects' manifests are not part of this repository, and {folder} is absent")
    return folder


@pytest.fixture
def namespace():
    """A name that no other test uses. The namespace is not created."""
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def git_repo(tmp_path_factory):
    return RepositoryHandle(complete(Repository.create(tmp_path_factory.mktemp("git") / "repo.git")))
