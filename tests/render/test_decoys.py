"""Decoys neither excuse a chart's mistakes nor refuse a sound chart. tests/agent has a real cluster."""

import asyncio
import base64
import json

import pytest

from tests.render.checkouts import by_name, chart, config_map, encrypted_names
from tests.render.test_values_from import given, templates
from towpath.kube.objects import marks
from towpath.model.errors import InputError
from towpath.render.request import LiveTarget

DIGITS = {"properties": {"password": {"pattern": "^[0-9]+$"}}}
NAMED_BY_SECRET = """
{{- $found := lookup "v1" "Secret" .Release.Namespace "suffix" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: 'shop-{{ dig "data" "suffix" "bmV3" $found | b64dec }}'}
"""
MADE_ONCE = """
{{- if not $found }}
apiVersion: v1
kind: Secret
metadata: {name: suffix, annotations: {helm.sh/hook: pre-install}}
stringData: {suffix: new}
{{- end }}
"""


async def plan_with(checkout, schema):
    files = templates(config_map("a")) | {"app/values.schema.json": json.dumps(schema)}
    references = given({"secret": "db", "key": "password", "path": "db.password"})
    return await checkout.render(files, decoys=True, **references)


@pytest.mark.parametrize(
    "db",
    [DIGITS, {"allOf": [DIGITS, {"type": "object"}]}, {"anyOf": [DIGITS, {"required": ["existing"]}]}],
    ids=["plain", "allOf", "anyOf"],
)
async def test_a_schema_that_rejects_only_a_decoy_refuses_no_plan(checkout, db):
    assert "a" in by_name(await plan_with(checkout, {"properties": {"db": db}}))


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"db": DIGITS | {"required": ["host"]}}},
        {"properties": {"db": DIGITS}, "required": ["host"]},
    ],
    ids=["beside it", "at the top"],
)
async def test_a_rejected_decoy_hides_no_missing_value(checkout, schema):
    with pytest.raises(InputError, match="missing property 'host'"):
        await plan_with(checkout, schema)


async def plan_with_subcharts(checkout, secret_at, open_values, schemas):
    """`shop` has the chart `db` under the aliases `main` and `spare`."""
    aliases = [{"name": "db", "version": "1.0.0", "alias": alias} for alias in ("main", "spare")]
    files = templates(config_map("a")) | chart("app", dependencies=aliases) | chart("app/charts/db", "db")
    files |= {f"{folder}/values.schema.json": json.dumps(schema) for folder, schema in schemas.items()}
    references = given({"secret": "db", "key": "password", "path": secret_at})
    return await checkout.render(files, values=open_values, decoys=True, **references)


@pytest.mark.parametrize(
    ("secret_at", "schema"),
    [("main.password", DIGITS), ("global.password", {"properties": {"global": DIGITS}})],
)
async def test_a_subcharts_schema_may_reject_its_own_decoy(checkout, secret_at, schema):
    assert "a" in by_name(await plan_with_subcharts(checkout, secret_at, {}, {"app/charts/db": schema}))


@pytest.mark.parametrize(
    ("open_values", "folder"),
    [({"password": "wrong"}, "app"), ({"spare": {"password": "wrong"}}, "app/charts/db")],
    ids=["in the parent", "in another subchart"],
)
async def test_a_decoy_excuses_no_value_whose_path_ends_alike(checkout, open_values, folder):
    with pytest.raises(InputError, match="'wrong' does not match"):
        await plan_with_subcharts(checkout, "main.password", open_values, {folder: DIGITS})


async def test_a_long_list_of_rejected_decoys_hides_no_mistake_at_its_end(checkout):
    many = {f"key{number}": "hidden" for number in range(40)}
    schema = {"properties": {"db": {"additionalProperties": {"pattern": "^[0-9]+$"}}}}
    files = templates(config_map("a")) | chart("app/charts/sub", "sub")
    files["app/values.schema.json"] = json.dumps(schema)
    references = given({"secret": "db", "path": "db"}, secret=many)
    assert "a" in by_name(await checkout.render(files, decoys=True, **references))
    files["app/charts/sub/values.schema.json"] = '{"required": ["host"]}'
    with pytest.raises(InputError, match="specifications of the schema"):
        await checkout.render(files, decoys=True, **references)


NEEDS_A_COLON = '{{- $_ := index (splitList ":" .Values.password) 1 }}\n'


@pytest.mark.parametrize("start", ["", NEEDS_A_COLON], ids=["plain", "the template needs one"])
async def test_a_part_of_a_secret_that_has_only_separators_is_masked(checkout, start):
    references = given({"secret": "db"}, secret={"password": "$#@&word:9f3a"})
    cut = config_map("cut", a="{{ .Values.password | trunc 4 | b64enc }}")
    rendered = await checkout.render(templates(start + cut, config_map("open")), **references)
    assert by_name(rendered)["cut"]["data"] == {"a": "JCNAJg=="} and encrypted_names(rendered) == {"cut"}
    fails = '{{ fail (print "not " (trunc 4 .Values.password) " again") }}'
    with pytest.raises(InputError, match=r"not \*\*\* again"):
        await checkout.render(templates(start + fails), **references)


async def test_a_secret_with_separators_does_not_hide_what_a_schema_says_of_an_open_value(checkout):
    files = templates(config_map("a")) | {"app/values.schema.json": json.dumps(DIGITS)}
    references = given({"secret": "db", "key": "url", "path": "url"}, secret={"url": "pg://ann:k7q2m@db"})
    with pytest.raises(InputError, match="'wrong' does not match"):
        await checkout.render(files, values={"password": "wrong"}, **references)


class OneSecret:
    """In place of an API server, which has a Secret that this app made."""

    def __init__(self, suffix=b"k7q2m"):
        self._suffix = suffix

    async def document(self, path, accept):
        kinds = [
            {"name": f"{kind.lower()}s", "kind": kind, "namespaced": True, "verbs": ["get"]}
            for kind in ("Secret", "ConfigMap")
        ]
        answer = {
            "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"},
            "/api": {"kind": "APIVersions", "versions": ["v1"]},
            "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": kinds},
            "/apis": {"kind": "APIGroupList", "groups": []},
        }.get(path, {})
        return "application/json", json.dumps(answer).encode()

    async def get(self, path):
        metadata = {"name": "suffix", "namespace": "shop-qa", "annotations": {marks.APP: "shop"}}
        data = {"suffix": base64.b64encode(self._suffix).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


async def test_a_secret_that_a_chart_makes_only_once_is_its_own_and_may_give_a_name(checkout):
    live = LiveTarget(OneSecret(), lambda: asyncio.sleep(0, True), None, {}, lambda *_: asyncio.sleep(0))
    rendered = await checkout.render(templates(NAMED_BY_SECRET, MADE_ONCE), live=live)
    assert list(by_name(rendered)) == ["shop-k7q2m"]
    with pytest.raises(InputError, match=r"metadata\.name would hold"):
        await checkout.render(templates(NAMED_BY_SECRET), live=live)


async def test_separators_that_a_chart_cuts_from_a_secret_that_it_looked_up_are_masked(checkout):
    secret = OneSecret(b"$#@&word")
    live = LiveTarget(secret, lambda: asyncio.sleep(0, True), None, {}, lambda *_: asyncio.sleep(0))
    cut = "(lookup `v1` `Secret` .Release.Namespace `suffix`).data.suffix | b64dec | trunc 4"
    rendered = await checkout.render(templates(config_map("a", cut=f"{{{{ {cut} }}}}", b="open")), live=live)
    assert [one.confidential for one in rendered.manifests] == [[("data", "cut")]]
    with pytest.raises(InputError, match=r"all\.yaml:1:\d+\): \*\*\*$"):
        await checkout.render(templates(f"{{{{ fail ({cut}) }}}}"), live=live)
