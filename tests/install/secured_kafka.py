"""A broker that lets Towpath in only with TLS, SCRAM and ACLs. The plain listener is its Kafka team's."""

import shlex
from itertools import pairwise

from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

from towpath.bus.kafka.wire.brokers import open_brokers
from towpath.runtime.settings.bus import BusSettings
from towpath.sandbox.clusters import write_server_identity
from towpath.sandbox.kafka import Kafka, launch_broker
from towpath.sandbox.processes import free_port

RESOURCES = {"--topic": 2, "--group": 3, "--transactional-id": 5}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
PATTERNS = {"literal": 3, "prefixed": 4}
ALLOW = 3


class SecuredKafka:
    def __init__(self, supervisor):
        self._supervisor, self._plain = supervisor, Kafka()
        self.address = f"127.0.0.1:{free_port()}"
        server = write_server_identity(home := supervisor.home("kafka"))
        key = serialization.load_pem_private_key(server.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (home / "keystore.pem").write_bytes(key + server.certificate.read_bytes())
        self.authority = server.authority

    async def launch(self, passwords):
        settings = self._plain.settings()
        for name in ("listeners", "advertised.listeners"):
            settings[name] += f",SASL_SSL://{self.address}"
        settings["listener.security.protocol.map"] += ",SASL_SSL:SASL_SSL"
        settings |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        users = [
            f"--add-scram=SCRAM-SHA-512=[name={user},password={word}]" for user, word in passwords.items()
        ]
        await launch_broker(self._supervisor, self._plain.address, settings, *users)

    async def grant(self, user, commands):
        """Does what the printed kafka-acls.sh commands say. The broker's libraries lack that script."""
        async with open_brokers(BusSettings(url=f"kafka://{self._plain.address}", timeout="60s")) as brokers:
            for words in map(shlex.split, commands.splitlines()):
                options = list(pairwise(words))
                [resource] = [(RESOURCES[flag], name) for flag, name in options if flag in RESOURCES]
                pattern = PATTERNS[dict(options)["--resource-pattern-type"]]
                for operation in (OPERATIONS[name] for flag, name in options if flag == "--operation"):
                    request = CreateAclsRequest(*resource, pattern, f"User:{user}", "*", operation, ALLOW)
                    answer = await brokers.persist(lambda request=request: brokers.ask_any(request))
                    assert [code for code, _ in answer.creation_responses] == [0]
