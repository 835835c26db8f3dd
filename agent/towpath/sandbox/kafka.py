"""A real Kafka broker, alone in its cluster."""

import base64
import secrets
from collections.abc import Mapping

from towpath.model.errors import PermanentError
from towpath.runtime.programs import find_program
from towpath.runtime.subprocesses import run_program
from towpath.sandbox.processes import Part, Supervisor, free_port


async def launch_broker(
    supervisor: Supervisor, address: str, settings: Mapping[str, object], *format_options: str
) -> None:
    home = supervisor.home("kafka")
    (home / "server.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    launcher = str(find_program("kafka-run-class"))
    cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
    options = [f"--cluster-id={cluster_id}", "-c", "server.properties", *format_options]
    formatted = await run_program(
        [launcher, "kafka.tools.StorageTool", "format", *options], cwd=home, timeout=120
    )
    if formatted.code != 0:
        raise PermanentError(f"kafka: cannot format {home}: {formatted.stderr[-1000:]}")
    command = [launcher, "-Dorg.slf4j.simpleLogger.showDateTime=true", "kafka.Kafka", "server.properties"]
    await supervisor.launch(Part("kafka", command, ready_url=f"tcp://{address}"))


class Kafka:
    def __init__(self) -> None:
        self.address = f"127.0.0.1:{free_port()}"

    async def launch(self, supervisor: Supervisor) -> None:
        await launch_broker(supervisor, self.address, self.settings())

    def settings(self) -> dict[str, object]:
        controller = f"127.0.0.1:{free_port()}"
        return {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.coordinator.append.linger.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            # A restarted broker cannot register until its former self has timed out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
        }
