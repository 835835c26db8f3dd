"""What a command loads, and how its process ends. These start the real interpreter, not a fork."""

import inspect
import os
import socket
import subprocess
import sys

import pytest
import typer
from pydantic import Field
from typer.testing import CliRunner

from towpath.bus.keys import PrivateKey
from towpath.cli.main import build
from towpath.install.certificates import Authority, as_pem
from towpath.model.base import Model


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def loaded_by(script, *arguments, **options):
    ran = python(f"import sys\n{script}\nprint(*sys.modules)", *arguments, **options)
    assert ran.returncode == 0, ran.stderr
    return set(ran.stdout.split())


@pytest.fixture
def settings(tmp_path):
    """Of a Kafka that is not there, so that a command stops once it has loaded all that it needs."""
    (key := PrivateKey()).save(tmp_path / "key")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"kafka://127.0.0.1:{closed.getsockname()[1]}"
        (file := tmp_path / "s.yaml").write_text(
            f"bus: {{url: '{url}'}}\nkey: key\ncoordinatorKeys: [{key.public}]"
        )
        yield file


@pytest.mark.parametrize(
    ("command", "libraries", "spared"),
    [
        (
            "release shop 1",
            "cryptography.hazmat.primitives.serialization",
            "rules views model.documents.source model.events.status runtime.settings.process",
        ),
        (
            "status",
            "cryptography.hazmat.primitives.hashes, cronsim, rich.console",
            "rules.decide views.reports views.history.narrator runtime.settings.process",
        ),
    ],
)
def test_a_command_loads_only_what_it_needs(settings, command, libraries, spared):
    script = f"""
import sys, aiokafka, cachetools, pydantic.types, typer, yaml, {libraries}
allowed = {{name.partition(".")[0] for name in sys.modules}} | sys.stdlib_module_names | {{"towpath"}}
from towpath.cli.main import main
try:
    main()
finally:
    print(*(name for name in sys.modules if name.partition(".")[0] not in allowed))
    print(*(name.removeprefix("towpath.") for name in sys.modules if name.startswith("towpath.")))
"""
    ran = python(script, *command.split(), "--config", settings)
    assert "cannot reach Kafka" in ran.stderr
    other_libraries, ours = (set(line.split()) for line in ran.stdout.splitlines())
    assert not other_libraries
    assert "bus.kafka" in ours
    assert not ours & set(spared.split())


def test_an_accepted_request_is_shown_without_rich():
    loaded = loaded_by("""
from towpath.cli import requests
from towpath.model.events.requests import Answer, ReleaseRequest
request = ReleaseRequest(app="shop", version="1")
requests.Results([request], requests.Format.TEXT).answered(0, Answer(accepted=True, message="accepted"))
""")
    assert "accepted" in loaded
    assert "rich" not in loaded


def test_each_command_is_built_alone():
    for name in typer.main.get_command(build()).commands:
        assert list(typer.main.get_command(build(name)).commands) == [name]


def test_a_model_is_built_without_parsing_the_signature_of_a_built_in(monkeypatch):
    parsed = []
    monkeypatch.setattr(inspect, "_signature_fromstr", lambda _, kind, *__: parsed.append(kind))

    class Lists(Model):
        names: list[str] = Field(default_factory=list)

    assert Lists().names == []
    assert Lists().names is not Lists().names
    assert not parsed


def test_an_agent_in_a_pod_logs_in_without_kubernetes_asyncio(tmp_path):
    (tmp_path / "token").write_text("the-token\n")
    (tmp_path / "ca.crt").write_bytes(as_pem(Authority.new("cluster").certificate))
    script = """
import asyncio, pathlib
import towpath.agent.joining, towpath.agent.process
from towpath.kube.api import credentials
credentials.POD_ACCOUNT = pathlib.Path(sys.argv[1])
login, _ = asyncio.run(credentials.Credentials(None, None).current())
assert (login.server, login.authorization) == ("https://[::1]:443", "Bearer the-token")
"""
    pod = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "443"}
    assert "kubernetes_asyncio" not in loaded_by(script, tmp_path, env=os.environ | pod | {"KUBECONFIG": ""})


@pytest.mark.parametrize(("ending", "code"), [("sys.exit(3)", 3), ("1 / 0", 1)])
def test_the_process_ends_only_after_its_threads_clean_ups_and_output(ending, code):
    script = f"""
import atexit, sys, threading
from towpath import __main__ as process
from towpath.cli import main as command
def main():
    atexit.register(print, "clean-up", end="")
    threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
    {ending}
command.main = main
process.run()
"""
    ran = python(script, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (ran.returncode, ran.stdout) == (code, "thread\nclean-up")
    assert ("ZeroDivisionError" in ran.stderr) == (code == 1)


def test_the_list_of_commands_cuts_no_sentence():
    shown = " ".join(CliRunner().invoke(build(), ["--help"]).stdout.split())
    assert "rollback Return an environment to its last good rollout, past every gate. remove" in shown
    assert "..." not in shown.partition("Commands:")[2]
