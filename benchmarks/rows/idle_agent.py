"""What an agent with 1,000 apps takes and asks for while nothing happens. It needs Linux."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.clusters.many_apps import towpath_with_many
from benchmarks.clusters.testbed import Testbed, open_testbed
from benchmarks.results import Result, Series, require
from towpath.sandbox.processes import Supervisor

_APPS = 1000
_SETTLING_SECONDS = 5
_WINDOW_SECONDS = 15


async def measure(context: Bench) -> list[Result]:
    # An agent that has no other row's apps.
    context.stop()
    async with open_testbed(context) as testbed:
        supervisor = testbed.sandbox.supervisor
        audit_log = await _audit(supervisor)
        await (await towpath_with_many(testbed, "idle", _APPS, await testbed.build()))(0)
        await asyncio.sleep(_SETTLING_SECONDS)
        agent = supervisor.process("agent-lab")
        assert agent
        # Whatever called them would now stay connected, and so be seen.
        for registry in ("registry", "registry-lab"):
            supervisor.pause(registry)
        memory, requests = [], []
        for _ in range(context.rounds(3)):
            seen, programs = len(_requests(audit_log)), _programs_trace(agent)
            await asyncio.sleep(_WINDOW_SECONDS)
            recent = _requests(audit_log)[seen:]
            require(any("/leases/" in one for one in recent), "the audit log does not show the agent")
            others = [one for one in recent if "/leases/" not in one and "watch=1" not in one]
            memory.append(agent.memory_info().rss / 2**20)
            requests.append(
                float(len(others) + (programs != _programs_trace(agent)) + _callers(agent, testbed))
            )
    context.stop()
    return [
        Result.under(300, f"an idle agent with {_APPS:,} apps", Series("memory", memory, "MiB")),
        Result.none(
            "its calls, but for watches and its lease", Series("Git, registry and API", requests, "calls")
        ),
    ]


async def _audit(supervisor: Supervisor) -> Path:
    policy, log = (supervisor.home("api-lab") / name for name in ("audit.json", "audit.log"))
    rules = [{"level": "Metadata", "omitStages": ["ResponseStarted", "ResponseComplete"]}]
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}))
    part = supervisor.revive("api-lab")
    supervisor.kill(part.name)
    flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
    await supervisor.launch(replace(part, command=[*part.command, *flags]))
    return log


def _requests(audit_log: Path) -> list[str]:
    events = map(json.loads, audit_log.read_text().split("\n")[:-1])
    return [one["requestURI"] for one in events if one.get("userAgent", "").startswith("towpath/")]


def _programs_trace(agent: psutil.Process) -> tuple[str, int]:
    """It changes when a program such as git runs: the page faults of ended children, and the living ones."""
    return Path(f"/proc/{agent.pid}/stat").read_text().rpartition(")")[2].split()[8], len(agent.children())


def _callers(agent: psutil.Process, testbed: Testbed) -> int:
    ports = {int(testbed.registry(name).partition(":")[2]) for name in ("", "lab")}
    return sum(bool(one.raddr) and one.raddr[1] in ports for one in agent.net_connections())
