import json
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import eventually
from towpath.model.errors import InputError, PermanentError
from towpath.sandbox.processes import Part, Supervisor, free_port

IDLE = [sys.executable, "-c", "import time; time.sleep(600)"]


@pytest.fixture
def parts(tmp_path):
    yield (supervisor := Supervisor(tmp_path))
    supervisor.kill_all()


async def test_a_paused_part_resumes_and_a_killed_one_runs_again(parts):
    await parts.launch(Part("idle", IDLE))
    first = parts.process("idle")
    later_command = Supervisor(parts.folder)

    later_command.pause("idle")
    await eventually(lambda: not parts.is_running("idle"))
    await later_command.start("idle")
    assert parts.is_running("idle")
    assert parts.process("idle") == first

    parts.kill("idle")
    assert not first.is_running()
    with pytest.raises(PermanentError, match="idle is not running"):
        parts.pause("idle")
    await parts.start("idle")
    assert parts.process("idle") not in (None, first)


async def test_killing_a_part_ends_the_programs_that_it_runs(parts):
    script = f"import subprocess; subprocess.run({IDLE!r}, start_new_session=True)"
    await parts.launch(Part("parent", [sys.executable, "-c", script]))
    [child] = await eventually(parts.process("parent").children)
    parts.kill_all()
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


async def test_a_process_that_inherited_a_parts_id_is_left_alone(parts):
    await parts.launch(Part("idle", IDLE))
    parts.kill("idle")
    record = parts.home("idle") / "process.json"
    earlier = [moment - 1 for moment in json.loads(record.read_text())["started"]]
    with subprocess.Popen(IDLE) as stranger:
        try:
            record.write_text(json.dumps({"pid": stranger.pid, "started": earlier}))
            parts.kill_all()
            assert psutil.Process(stranger.pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)
        finally:
            stranger.kill()


async def test_a_part_that_dies_while_starting_is_reported_with_its_log(parts):
    dying = Part(
        "dying", [sys.executable, "-c", "exit('no room')"], ready_url=f"tcp://127.0.0.1:{free_port()}"
    )
    with pytest.raises(
        PermanentError, match=r"dying stopped before it was ready; .*dying\.log ends:\n  no room"
    ):
        await parts.launch(dying)


async def test_an_unknown_part_is_refused_with_the_known_ones(parts):
    await parts.launch(Part("idle", IDLE))
    with pytest.raises(InputError, match=r"no part named '\.\./idle'; it has idle"):
        parts.kill("../idle")


async def test_parts_do_not_inherit_the_users_own_installation(parts, monkeypatch):
    monkeypatch.setenv("TOWPATH_BUS_URL", "sqlite:production.db")
    monkeypatch.setenv("KUBECONFIG", "production")
    await parts.launch(Part("idle", IDLE))
    variables = await eventually(parts.process("idle").environ)
    assert not variables.keys() & {"TOWPATH_BUS_URL", "KUBECONFIG"}
