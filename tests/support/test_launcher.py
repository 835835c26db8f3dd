"""If the launcher started commands for real, every test would pass, and take ten times as long."""

import os
import subprocess

import pytest

from tests.support.sandbox import TOWPATH


def page_faults(variables):
    """Those of the program that stands for the command, without any of a forked one."""
    with subprocess.Popen(
        [*TOWPATH, "--version"],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as client:
        _, status, usage = os.wait4(client.pid, 0)
    assert status == 0
    return usage.ru_minflt


@pytest.mark.parametrize("variables", [os.environ, {}], ids=["ours", "none"])
def test_a_command_is_forked_unless_the_interpreter_must_read_its_variables(variables):
    assert 2 * page_faults(variables) < page_faults(variables | {"PYTHONHASHSEED": "7"})
