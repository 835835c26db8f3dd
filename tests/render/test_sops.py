import base64
import json
import re

import pytest

from tests.render.checkouts import by_name, chart, config_map, encrypted_names, objects
from tests.support.services import run
from towpath.model.errors import InputError, PermanentError
from towpath.render import renderers

MARKER = "marker-9f3a71c2"
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: database\nstringData:\n  password: {MARKER}\n"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Apart from that of other processes, so that a test can see all that is left in it."""
    monkeypatch.setattr(renderers, "scratch_parent", lambda _: tmp_path / "scratch")
    return tmp_path / "scratch"


async def test_manifests_are_decrypted_and_their_values_masked(checkout, encrypt):
    as_json = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "whole"},
        "data": {"a": "hidden"},
    }
    partly = encrypt(
        f"{SECRET}---\n{config_map('second', url='visible')}", "yaml", "--encrypted-regex=^stringData$"
    )
    rendered = await checkout.render(
        {
            "app/secret.yaml": partly.replace("\n", "\r\n").encode("utf-8-sig"),
            "app/whole.json": encrypt(json.dumps(as_json), "json"),
            "app/open.yaml": config_map("open"),
            "app/.sops.yaml": "creation_rules: []",
        }
    )
    assert by_name(rendered)["database"]["stringData"] == {"password": MARKER}
    assert by_name(rendered)["whole"] == as_json
    assert encrypted_names(rendered) == {"database", "second", "whole"}
    assert (
        checkout.redactor.scrub(f"ConfigMap whole visible hidden {MARKER}")
        == "ConfigMap whole visible *** ***"
    )


async def test_kustomize_gets_decrypted_resources_and_generator_files(checkout, encrypt, scratch, tmp_path):
    generator = {
        "name": "made",
        "envs": ["a.env"],
        "files": ["key.pem"],
        "options": {"disableNameSuffixHash": True},
    }
    rendered = await checkout.render(
        {
            "app/kustomization.yaml": json.dumps(
                {"resources": ["s.yaml", "o.yaml"], "secretGenerator": [generator]}
            ),
            "app/s.yaml": encrypt(SECRET),
            "app/o.yaml": config_map("open"),
            "app/a.env": encrypt(f"TOKEN={MARKER}\n", "dotenv"),
            "app/key.pem": encrypt(f"{MARKER}\n", "binary"),
        }
    )
    made = {key: base64.b64decode(value).decode() for key, value in by_name(rendered)["made"]["data"].items()}
    assert made == {"TOKEN": MARKER, "key.pem": f"{MARKER}\n"}
    assert by_name(rendered)["database"]["stringData"] == {"password": MARKER}
    assert encrypted_names(rendered) == {"database", "made"}
    assert not list(scratch.iterdir())
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and MARKER.encode() in file.read_bytes()
    ]


async def test_only_objects_that_depend_on_encrypted_helm_values_are_marked(checkout, encrypt):
    rendered = await checkout.render(
        chart("app")
        | {
            "app/secrets.qa.yaml": encrypt(f"password: {MARKER}\npin: 7\n"),
            "app/templates/a.yaml": config_map("disguised", a="{{ upper .Values.password }}"),
            "app/templates/b.yaml": config_map("short", a="{{ .Values.pin }}"),
            "app/templates/c.yaml": config_map("hashed", checksum="{{ sha256sum .Values.password }}"),
            "app/templates/d.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: open, annotations: "
            "{checksum/login: '{{ sha256sum .Values.password }}'} } }",
        }
    )
    assert by_name(rendered)["disguised"]["data"] == {"a": MARKER.upper()}
    assert encrypted_names(rendered) == {"disguised", "short", "hashed"}


async def test_parameter_files_are_decrypted(checkout, encrypt):
    shown = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "${A}"}}
    template = {"apiVersion": "v1", "kind": "Template", "parameters": [{"name": "A"}], "objects": [shown]}
    rendered = await checkout.render(
        {"app/t.json": json.dumps(template), "app/qa.env.enc": encrypt(f'A="{MARKER}" # note\n', "dotenv")}
    )
    assert (objects(rendered)[0]["data"], encrypted_names(rendered)) == ({"a": MARKER}, {"a"})
    assert checkout.redactor.scrub(MARKER) == "***"


@pytest.mark.parametrize(
    "template",
    [
        "{{ fail .Values.password }}",
        "{{ fail (b64enc .Values.password) }}",
        "{{ .Values.password }}",
        "{{ fail (upper .Values.password) }}",
        '{{ if contains "9f" .Values.password }}{{ fail (upper .Values.password) }}{{ end }}',
        config_map("a") + "b: !!int {{ .Values.password }}",
        config_map("a") + "b: {{ .Values.password | trunc 12 | semver }}",
    ],
    ids=range(7),
)
async def test_no_error_of_helm_shows_a_decrypted_value(checkout, encrypt, scratch, template):
    files = {"app/secrets.yaml": encrypt(f"password: {MARKER}\n"), "app/templates/a.yaml": template}
    with pytest.raises(InputError, match=r"helm: .*templates/a\.yaml") as refusal:
        await checkout.render(chart("app") | files)
    assert not re.search(r"marker|MARKER|bWFya2Vy", str(refusal.value))
    assert not list(scratch.iterdir())


async def test_an_error_that_does_not_depend_on_a_decrypted_value_stays_whole(checkout, encrypt):
    files = {
        "app/secrets.yaml": encrypt("a: b\n"),
        "app/templates/a.yaml": '{{ required "set the size" .Values.size }}',
    }
    with pytest.raises(InputError, match=r"a\.yaml:1:3\): set the size$"):
        await checkout.render(chart("app") | files)


async def test_no_error_of_kustomize_shows_a_secret(checkout, encrypt):
    nameless = SECRET.replace("name: database", "labels: {}")
    for secret in (nameless.replace("9f3a", "open"), encrypt(nameless)):
        with pytest.raises(InputError, match=r"missing metadata\.name") as refusal:
            await checkout.render({"app/kustomization.yaml": "resources: [s.yaml]", "app/s.yaml": secret})
        assert "marker" not in str(refusal.value)


async def test_no_error_of_kustomize_shows_a_secrets_literal(checkout):
    with pytest.raises(InputError, match="invalid literal source") as refusal:
        await checkout.render(
            {"app/kustomization.yaml": f"secretGenerator: [{{name: a, literals: [a={MARKER}, b]}}]"}
        )
    assert "marker" not in str(refusal.value)


async def test_a_changed_file_or_a_missing_key_is_explained(checkout, encrypt, tmp_path):
    encrypted = encrypt(SECRET, "yaml", "--encrypted-regex=^stringData$")
    with pytest.raises(PermanentError, match=r"app/s\.yaml: cannot decrypt: .*edited without sops"):
        await checkout.render({"app/s.yaml": encrypted.replace("name: database", "name: other")})
    run("age-keygen", "-o", tmp_path / "other.key")
    checkout.settings = {"ageKeyFile": tmp_path / "other.key"}
    with pytest.raises(PermanentError, match=r"none of its keys is here \(age1\w+\)"):
        await checkout.render({"app/s.yaml": encrypted})


async def test_a_file_cannot_send_the_agents_vault_token_to_a_server_of_its_choice(
    checkout, encrypt, web, monkeypatch
):
    monkeypatch.setenv("VAULT_TOKEN", "token")
    for name in ("VAULT_ADDR", "SOPS_HC_VAULT_ALLOWLIST"):
        monkeypatch.delenv(name, raising=False)
    file = json.loads(encrypt('{"kind": "Secret"}', "json"))
    vault = {"vault_address": web.url, "engine_path": "a", "key_name": "b", "enc": "c"}
    file["sops"] |= {"age": None, "hc_vault": [vault | {"created_at": "2024-03-01T00:00:00Z"}]}
    with pytest.raises(PermanentError, match="none of its keys"):
        await checkout.render({"app/s.json": json.dumps(file)})
    assert not web.requests


async def test_what_an_operator_decrypts_stays_encrypted(checkout, encrypt):
    written = SECRET.replace("Secret", "SopsSecret")
    rendered = await checkout.render(
        {"app/s.yaml": encrypt(written, "yaml", "--encrypted-regex=^stringData$")}
    )
    assert objects(rendered)[0]["stringData"]["password"].startswith("ENC[")


async def test_with_decoys_files_keep_their_shape_and_need_no_key(checkout, encrypt):
    values = f"# {MARKER}\npassword: {MARKER}\nport: 5432\ntls: true\nhosts:\n  # {MARKER}\n  - {MARKER}\n"
    generator = {"name": "made", "envs": ["app.env"], "files": ["app.ini", "app.json", "app.bin", "app.yaml"]}
    files = {
        "app/kustomization.yaml": json.dumps({"secretGenerator": [generator]}),
        "app/app.env": encrypt(f"PASSWORD={MARKER}\n", "dotenv"),
        "app/app.ini": encrypt(f"[db]\npassword = {MARKER}\n", "ini"),
        "app/app.json": encrypt(json.dumps({"password": MARKER, "port": 5432}), "json"),
        "app/app.bin": encrypt(MARKER, "binary"),
        "app/app.yaml": encrypt(values),
    }
    checkout.settings = {}

    [made] = objects(await checkout.render(files, decoys=True))

    texts = {key: base64.b64decode(value).decode() for key, value in made["data"].items()}
    shapes = {key: re.sub(r"decoy\w{27}", "D", text).split() for key, text in texts.items()}
    assert shapes == {
        "PASSWORD": ["D"],
        "app.ini": ["[db]", "password", "=", "D"],
        "app.json": ["{", '"password":', '"D",', '"port":', "1", "}"],
        "app.bin": ["D"],
        "app.yaml": ["#D", "password:", "D", "port:", "1", "tls:", "false", "hosts:", "#D", "-", "D"],
    }


async def test_with_decoys_a_manifest_that_is_encrypted_whole_gives_only_its_kind_and_name(checkout, encrypt):
    rendered = await checkout.render(
        {"app/all.yaml": encrypt(f"{SECRET}---\n{config_map('second', a=MARKER)}")}, decoys=True
    )
    assert [(one["kind"], one["metadata"]["name"]) for one in objects(rendered)] == [
        ("Secret", "database"),
        ("ConfigMap", "second"),
    ]
    assert MARKER not in json.dumps(objects(rendered)) and checkout.redactor.scrub(MARKER) == MARKER
