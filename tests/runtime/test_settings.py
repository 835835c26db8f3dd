from datetime import timedelta

import pytest

from towpath.bus.keys import PrivateKey
from towpath.model.errors import InputError
from towpath.runtime.settings.loader import load_client_settings, load_settings

BUS = "bus: {url: 'kafka://broker.test:9092'}\n"
KEYS = [PrivateKey().public for _ in range(2)]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").mkdir()

    def load(text, encoding="utf-8", **variables):
        (tmp_path / "conf/s.yaml").write_bytes(text.encode(encoding))
        return load_settings(None, {"TOWPATH_CONFIG": "conf/s.yaml", **variables})

    return load


def test_the_flag_comes_before_the_variable_and_that_before_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no settings: pass --config"):
        load_settings(None, {"TOWPATH_BUS_URL": ""})
    for name in ("towpath", "variable", "flag"):
        (tmp_path / f"{name}.yaml").write_text(f"{BUS}installation: {name}")
    variables = {"TOWPATH_CONFIG": "variable.yaml"}
    assert load_settings(None, {}).installation == "towpath"
    assert load_settings(None, variables).installation == "variable"
    assert load_settings(tmp_path / "flag.yaml", variables).installation == "flag"


def test_variables_alone_are_enough(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings(None, {"TOWPATH_BUS_URL": "sqlite:bus.db"}).bus.url == f"sqlite:{tmp_path}/bus.db"


def test_paths_in_the_file_start_at_the_file_and_those_in_variables_at_the_working_folder(load, tmp_path):
    text = "bus: {url: 'sqlite:data/bus.db'}\nkey: admin.key"
    settings = load(text)
    assert (settings.bus.url, settings.key) == (
        f"sqlite:{tmp_path}/conf/data/bus.db",
        tmp_path / "conf/admin.key",
    )
    settings = load(text, TOWPATH_KEY="my.key", TOWPATH_BUS_URL="sqlite:my.db")
    assert (settings.bus.url, settings.key) == (f"sqlite:{tmp_path}/my.db", tmp_path / "my.key")
    assert load("bus: {url: 'sqlite:///var/bus.db'}").bus.url == "sqlite:/var/bus.db"


def test_variables_of_every_shape_are_laid_over_the_file(load):
    settings = load(
        "bus: {url: 'kafka://a:1', prefix: kept., partitions: 2}",
        TOWPATH_BUS_PARTITIONS="4",
        TOWPATH_BUS_TIMEOUT="1m",
        TOWPATH_BUS_CREATE_TOPICS="false",
        TOWPATH_COORDINATOR_KEYS=", ".join(KEYS),
        TOWPATH_COORDINATOR_ADMINS=f"{{ada: '{KEYS[0]}'}}",
        TOWPATH_AGENT_KUBE_NAMESPACES="shop-*,007",
        TOWPATH_LOG_LEVEL="",
    )
    bus = settings.bus
    assert (bus.prefix, bus.partitions, bus.timeout, bus.create_topics) == (
        "kept.",
        4,
        timedelta(minutes=1),
        False,
    )
    assert (settings.coordinator_keys, settings.coordinator.admins) == (KEYS, {"ada": KEYS[0]})
    assert (settings.agent.kube.namespaces, settings.log.level) == (["shop-*", "007"], "info")


def test_a_section_that_is_off_by_default_can_be_set_by_variables(load, tmp_path):
    settings = load(BUS, TOWPATH_AGENT_GIT_SIGNED_BY_SSH_KEYS_FILE="signers")
    assert settings.agent.git.signed_by.ssh_keys_file == tmp_path / "signers"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = f"---\n{BUS}agent:\n  cluster: 007\nlog:\n---\n"
    assert load(text.replace("\n", "\r\n"), encoding) == load(text)
    assert load(text).agent.cluster == "007"


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("", {}, "conf/s.yaml:1: bus: is required"),
        ("- a", {}, "conf/s.yaml:1: settings are one mapping"),
        (f"{BUS}---\n{BUS}", {}, "conf/s.yaml:3: settings are one mapping"),
        (
            f"{BUS}agent:\n  clustr: a",
            {},
            "conf/s.yaml:3: agent.clustr: unknown field; did you mean cluster?",
        ),
        (BUS, {"TOWPATH_BUS_TIMEOUT": "0"}, "TOWPATH_BUS_TIMEOUT: bus.timeout: should be between"),
        (BUS, {"TOWPATH_BUS_URL": "broker:9092"}, "TOWPATH_BUS_URL: bus.url: should be kafka://"),
        (BUS, {"TOWPATH_BUS_URL": "kafka://a:99999"}, "TOWPATH_BUS_URL: bus.url: should be kafka://"),
        (BUS, {"TOWPATH_BUS_URL": "kafka://a..b:1"}, "TOWPATH_BUS_URL: bus.url: should be kafka://"),
        (BUS, {"TOWPATH_KEY": "~nobody-of-that-name/key"}, "TOWPATH_KEY: key: "),
        (BUS, {"TOWPATH_BUS_SASL_MECHANISM": "PLAIN"}, "bus.sasl: PLAIN needs a username"),
        (BUS, {"TOWPATH_BUS_SASL_MECHANISM": "OAUTHBEARER"}, "needs either tokenFile or tokenUrl"),
        (BUS, {"TOWPATH_BUS_SASL_USERNAME": "ada"}, "bus.sasl: mechanism is required"),
        (BUS, {"TOWPATH_BUS_TLS_KEY_FILE": "a.key"}, "bus.tls: keyFile needs a certificateFile"),
    ],
)
def test_a_mistake_names_its_line_or_its_variable(load, text, variables, message):
    with pytest.raises(InputError) as error:
        load(text, **variables)
    assert message in str(error.value)


def test_a_password_is_in_no_message_or_dump(load):
    with pytest.raises(InputError, match=r"a login goes in bus\.sasl") as error:
        load("bus: {url: 'kafka://ada:MARKER@broker:9092'}")
    settings = load(
        BUS,
        TOWPATH_BUS_SASL_MECHANISM="PLAIN",
        TOWPATH_BUS_SASL_USERNAME="ada",
        TOWPATH_BUS_SASL_PASSWORD="MARKER",
    )
    assert settings.bus.sasl.password.get_secret_value() == "MARKER"
    assert "MARKER" not in f"{error.value} {settings!r} {settings.to_json()}"


def test_a_client_reads_what_a_service_does(tmp_path):
    (file := tmp_path / "s.yaml").write_text("bus: {url: 'sqlite:bus.db'}\nkey: admin.key")
    variables = {"TOWPATH_BUS_PREFIX": "other.", "TOWPATH_COORDINATOR_KEYS": ",".join(KEYS)}
    client = load_client_settings(file, variables)
    assert (client.bus.prefix, client.key, client.coordinator_keys) == (
        "other.",
        tmp_path / "admin.key",
        KEYS,
    )
    assert client.to_json().items() < load_settings(file, variables).to_json().items()


@pytest.mark.parametrize(
    ("text", "message"),
    [("agnet: {}", "unknown field; did you mean agent"), ("log: {level: loud}", "log.level: should be")],
)
def test_a_client_finds_mistakes_in_the_rest_of_the_file(tmp_path, text, message):
    (file := tmp_path / "s.yaml").write_text(BUS + text)
    with pytest.raises(InputError, match=f"s.yaml:2: .*{message}"):
        load_client_settings(file, {})
