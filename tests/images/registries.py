"""Real registries for these tests, and the objects that name their images."""

import datetime
import ipaddress
import json
import secrets
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.services import run
from tests.support.waiting import complete
from towpath.images.placement import ImagePlacer
from towpath.model.documents.objects import FieldSelector, ImageRule
from towpath.model.state.release_inputs import ImageChoice
from towpath.model.text.image_reference import ImageReference
from towpath.runtime.programs import find_program
from towpath.runtime.settings.registry import RegistrySettings
from towpath.sandbox.processes import Part, free_port

USER, PASSWORD = "agent", "open-sesame-marker"
CERTIFIED_HOST = "secure.test"
# Only ever given to the test's own proxy, which stands for them.
ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
CLOUD_HOSTS = {ECR: "ecr-login", "europe-docker.pkg.dev": "gcr", "acme.azurecr.io": "acr-env"}
_PASSWORD_HASH = "$2b$04$M41MFVjs4t6zDKmpfuba3OKfoCTBmJ9afgeM8S73VJWFQLr6o./qm"


def start_crane(supervisor, name):
    address = f"127.0.0.1:{free_port()}"
    command = [str(find_program("crane")), "registry", "serve", "--address", address]
    complete(supervisor.launch(Part(name, command, ready_url=f"http://{address}/v2/")))
    return address


@dataclass(frozen=True)
class PrivateRegistry:
    address: str
    certificate: Path


def start_distribution(supervisor, name):
    """CNCF Distribution, with a login and a certificate of its own."""
    address, home = f"127.0.0.1:{free_port()}", supervisor.home(name)
    _write_certificate(home)
    (home / "htpasswd").write_text(f"{USER}:{_PASSWORD_HASH}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(home / "data")}},
        "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
        "http": {"addr": address, "tls": {"certificate": "cert.pem", "key": "key.pem"}},
    }
    (home / "config.json").write_text(json.dumps(config))
    command = [str(find_program("registry")), "serve", "config.json"]
    complete(supervisor.launch(Part(name, command, {"OTEL_TRACES_EXPORTER": "none"}, f"tcp://{address}")))
    return PrivateRegistry(address, home / "cert.pem")


def _write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test registry")
    day = datetime.timedelta(days=1)
    hosts = [
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
        *map(x509.DNSName, [CERTIFIED_HOST, *CLOUD_HOSTS]),
    ]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(hosts), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def crane(*arguments):
    return run("crane", *arguments).strip()


def push(reference):
    """A new image each time; gives its digest."""
    layer = secrets.token_hex(512)
    return (
        run("crane", "append", "--oci-empty-base", "-f", "-", "-t", reference, stdin=layer)
        .split("@")[1]
        .strip()
    )


def clean_up(reference):
    """Deletes that digest and its tags, as a retention policy does."""
    image = ImageReference.parse(reference)
    for tag in crane("ls", image.repository).split():
        if crane("digest", str(image.tagged(tag))) == image.digest:
            crane("delete", str(image.tagged(tag)))
    crane("delete", str(image.at(image.digest)))


def pod(*images, name="web"):
    containers = [{"name": f"c{number}", "image": image} for number, image in enumerate(images)]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}}


def images_of(pod):
    return [container["image"] for container in pod["spec"]["containers"]]


def placer(**settings):
    return ImagePlacer(RegistrySettings.model_validate(settings))


async def place(placer, *objects, choices=None, rules=None, fields=None, pins=None):
    return await placer.place(
        list(objects),
        choices=[
            ImageChoice(name=name, reference=ref, chosen_in="1") for name, ref in (choices or {}).items()
        ],
        rules={name: ImageRule.model_validate(rule) for name, rule in (rules or {}).items()},
        fields=[FieldSelector.model_validate(field) for field in fields or []],
        pins=pins or {},
    )
