import json
import re

import pytest

from tests.render.checkouts import by_name, encrypted_names, objects
from tests.support.services import run
from towpath.model.errors import InputError

PARAMETER_FILE = r"""
# A comment
PLAIN=a#b
QUOTED="a#b" # c
export SINGLE='a\nb'
ESCAPES="a\nb\\c\"d\te"
SPACES= x y
MARKS=a=b:c
COLON: a=b
APOSTROPHE=it's # x
TWO="a" "b"
BACKSLASH=a\nb
UNCLOSED="a
DOLLAR=$PLAIN ${PLAIN}
JSON={"a":["b#c", 1.5, true]}
NUMBER=3
TAG=1.10
NOTHING=null
EMPTY=
SUPPLIED=given
UNKNOWN=ignored
"""


def template(objects, parameters, **fields):
    head = {"apiVersion": "template.openshift.io/v1", "kind": "Template", "metadata": {"name": "shop"}}
    return json.dumps(head | {"parameters": parameters, "objects": objects, **fields})


def thing(kind, name, metadata=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def generated(name, expression="[a-z0-9]{16}"):
    return {"name": name, "generate": "expression", "from": expression}


async def test_processing_gives_what_oc_gives(checkout):
    names = re.findall(r"^(?:export )?([A-Z]+)[=:]", PARAMETER_FILE, re.MULTILINE)[:-2]
    as_json = {
        name: f"${{{{{name}}}}}" for name in ("JSON", "NUMBER", "NOTHING", "EMPTY", "SPACES", "UNKNOWN")
    }
    odd = {"key-${NUMBER}": "x${{NUMBER}}", "left": "${UNKNOWN} $(NUMBER) $${NUMBER}", "null": None}
    old_kinds = ["DeploymentConfig", "Route", "ImageStream", "BuildConfig", "RoleBinding", "Service"]
    written = template(
        [
            thing(
                "ConfigMap", "text", {"namespace": "dropped"}, data={name: f"<${{{name}}}>" for name in names}
            ),
            thing("ConfigMap", "json", {"namespace": "kept-${NUMBER}"}, spec=as_json | odd),
            thing("ConfigMap", "${SUPPLIED}-${DEFAULT}", {"labels": {"app": "own", "tier": "web"}}),
            *(thing(kind, "old", spec={"template": {"metadata": {"labels": {}}}}) for kind in old_kinds),
        ],
        [*({"name": name} for name in names), generated("SUPPLIED"), generated("DEFAULT") | {"value": "set"}],
        labels={"app": "shop-${NUMBER}"},
    )
    rendered = await checkout.render({"app/shop.json": written, "app/qa.env": PARAMETER_FILE})
    app = checkout.root / "app"
    flags = ["--local", "--ignore-unknown-parameters", "-o=json", f"--param-file={app}/qa.env"]
    assert objects(rendered) == json.loads(run("oc", "process", *flags, "-f", app / "shop.json"))["items"]
    assert by_name(rendered)["text"]["data"]["TAG"] == "<1.10>"


async def test_parameter_files_are_read_in_the_documented_order(checkout):
    order = ["web.env", "qa.env", "web-qa.env", "shop-qa.env", "cluster-eu.env", "qa.eu.env", "../extra.env"]
    names = [f"P{index}" for index in range(len(order) + 1)]
    files = {
        f"app/{file}": "".join(f"{name} = {file}\r\n" for name in names[index:]).encode("utf-16")
        for index, file in enumerate(order)
    }
    names.append("TAILOR_NAMESPACE")
    shown = thing("ConfigMap", "shown", data={name: f"${{{name}}}" for name in names})
    files["app/web.yml"] = template([shown], [{"name": name} for name in names])
    files |= dict.fromkeys(["app/prod.env", "app/other-qa.env"], "P0=wrong")
    rendered = await checkout.render(files, source={"valuesFiles": ["../extra.env"]}, values={"P7": 7312450})
    assert list(objects(rendered)[0]["data"].values()) == [*order, "7312450", "shop-qa"]
    assert [note.split(":")[0] for note in rendered.notes] == ["app/other-qa.env"]


@pytest.mark.parametrize(
    ("parameters", "files", "message"),
    [
        (
            [{"name": "A", "required": True}],
            {"app/qa.env": "A="},
            "shop.yaml:1: required parameters .*: A; set",
        ),
        ([], {"app/qa.env": "A=1\nmarker\n"}, "app/qa.env:2: should be NAME=value$"),
        ([], {"app/shop-qa.env.enc": "A=wcFMA"}, r"shop-qa.env.enc: holds Tailor's OpenPGP.*sops encrypt"),
        ([generated("A", "[z-a]{3}")], {}, "parameter A: the range z-a runs backwards"),
        ([generated("A", "[a-z]{300}")], {}, "parameter A: the length 300"),
        ([{"value": "1"}], {}, "each parameter needs a name"),
    ],
)
async def test_a_mistake_says_what_to_do(checkout, parameters, files, message):
    with pytest.raises(InputError, match=message):
        await checkout.render({"app/shop.yaml": template([thing("ConfigMap", "a")], parameters), **files})


DATABASE = template(
    [
        thing(
            "Secret",
            "db",
            stringData={"password": "${PASSWORD}", "url": "db://${USER}:${PASSWORD}@db/${NAME}"},
        ),
        thing("ConfigMap", "hook", data={"token": "${TOKEN}"}),
        thing("ConfigMap", "public", data={"name": "${NAME}"}),
    ],
    [
        generated("PASSWORD"),
        generated("USER", r"user[\d]{4}"),
        generated("TOKEN"),
        {"name": "NAME", "value": "shop"},
    ],
)


async def test_generated_parameters_are_made_once_and_kept_secret(checkout, live):
    first = await checkout.render({"app/db.yaml": DATABASE}, **live())
    assert re.fullmatch(r"db://user\d{4}:[a-z0-9]{16}@db/shop", by_name(first)["db"]["stringData"]["url"])
    assert objects(await checkout.render(**live(generated=first.generated))) == objects(first)
    assert objects(await checkout.render(**live())) != objects(first)
    assert {checkout.redactor.scrub(value) for value in first.generated.values()} == {"***"}
    assert encrypted_names(first) == {"db", "hook"}


async def test_values_that_are_live_already_are_kept(checkout, cluster, live, namespace):
    restored = {"password": "re:stored", "url": "db://admin:re:stored@db/shop"}
    adopted = thing("ConfigMap", "hook", data={"token": "adopted"})
    cluster.apply(thing("Secret", "db", stringData=restored), adopted, namespace=namespace)
    rendered = await checkout.render(
        {"app/db.yaml": DATABASE}, **live(generated={"db/shop/PASSWORD": "made-before"})
    )
    assert rendered.generated == {
        "db/shop/PASSWORD": "re:stored",
        "db/shop/USER": "admin",
        "db/shop/TOKEN": "adopted",
    }
    assert by_name(rendered)["db"]["stringData"] == restored


def with_a_password(name, called):
    secret = thing("Secret", name, stringData={"password": "${PASSWORD}"})
    return template([secret], [generated("PASSWORD")], metadata={"name": called})


@pytest.mark.parametrize(
    "files",
    [
        {f"app/{name}/template.yaml": with_a_password(name, "store") for name in ("db", "cache")},
        {"app/all.yaml": "\n---\n".join(with_a_password(name, name) for name in ("db", "cache"))},
    ],
    ids=["files of one name", "one file"],
)
async def test_each_template_has_its_own_generated_values(checkout, cluster, live, namespace, files):
    async def passwords():
        rendered = by_name(await checkout.render(files, source={"renderer": "template"}, **live()))
        return {name: secret["stringData"]["password"] for name, secret in rendered.items()}

    assert len(set((await passwords()).values())) == 2
    adopted = {"db": "first", "cache": "second"}
    secrets = (thing("Secret", name, stringData={"password": text}) for name, text in adopted.items())
    cluster.apply(*secrets, namespace=namespace)
    assert await passwords() == adopted
