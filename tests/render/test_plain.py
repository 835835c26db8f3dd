import json
from unittest import mock

import pytest

from tests.render.checkouts import by_name, chart, config_map, objects
from towpath.model.documents.source import Source
from towpath.model.errors import InputError
from towpath.model.text.yaml import read_yaml
from towpath.render.renderers import sources_needed

TEMPLATE = "apiVersion: v1\nkind: Template\nmetadata: {name: stored}\nobjects:\n- " + json.dumps(
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "processed"}}
)


async def test_manifests_are_found_however_they_were_saved(checkout):
    rendered = await checkout.render(
        {
            "app/a.yaml": f"---\n{config_map('first')}---\n# nothing\n---\n{config_map('second')}",
            "app/b.YML": config_map("crlf").replace("\n", "\r\n").encode("utf-8-sig"),
            "app/deep/er/c.yml": config_map("wide").encode("utf-16"),
            "app/d.json": '{\n\t"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "json"}}',
        }
    )
    assert list(by_name(rendered)) == ["first", "second", "crlf", "json", "wide"]
    assert [manifest.file for manifest in rendered.manifests[:2]] == ["app/a.yaml:2", "app/a.yaml:10"]
    assert rendered.notes == []


async def test_scalars_are_read_as_kubectl_reads_them(checkout):
    spec = "spec: {hostNetwork: yes, list: [=], released: 2024-03-01, mode: 0440, port: 22:22}"
    rendered = await checkout.render({"app/a.yaml": config_map("a") + spec})
    expected = {"hostNetwork": True, "list": ["="], "released": "2024-03-01", "mode": 288, "port": "22:22"}
    assert objects(rendered)[0]["spec"] == expected


async def test_other_files_do_no_harm_and_those_that_could_be_manifests_are_named(checkout):
    named = {
        "app/old.yaml.bak": config_map("old"),
        "app/.hidden/a.yaml": config_map("hidden"),
        "app/settings.yaml": "colour: blue\n",
        "app/emptied.yaml": "# all gone\n",
        "app/tsconfig.json": "{ // a comment\n[}",
        "app/pipeline.yaml": "apiVersion: towpath/v1\nkind: Pipeline\nmetadata: {name: shop}\n",
    }
    quiet = {"app/README.md": config_map("example"), "app/logo.png": b"\x89PNG\xff", "app/.gitignore": "*.o"}
    rendered = await checkout.render({"app/a.yaml": config_map("a"), **named, **quiet})
    assert list(by_name(rendered)) == ["a"]
    assert {note.split(":")[0] for note in rendered.notes} == named.keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config_map("b").replace("apiVersion", "apiversion"), "b.yaml:1: .* has no apiVersion"),
        (config_map("b").replace("kind: ConfigMap\n", ""), "b.yaml:1: .* has no kind"),
        (config_map("b") + "---\nreplicas: 2\n", "b.yaml:7: .* has no apiVersion"),
        (config_map("b") + "  indented: wrongly\n", "b.yaml:6: not valid YAML"),
        (config_map("{{ .Name }}"), "b.yaml:4: a key must be text"),
        (config_map(""), "ConfigMap has no metadata.name"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: no}}", "metadata.name should be text"),
        (config_map("123"), "metadata.name should be text"),
        ("version https://git-lfs.github.com/spec/v1\n", "b.yaml: is kept in Git LFS"),
    ],
    ids=range(9),
)
async def test_a_broken_manifest_is_an_error_with_its_place(checkout, text, message):
    with pytest.raises(InputError, match=message):
        await checkout.render({"app/a.yaml": config_map("a"), "app/b.yaml": text})


async def test_lists_are_flattened_but_a_custom_kind_that_ends_in_list_is_not(checkout):
    custom = {
        "apiVersion": "x.io/v1",
        "kind": "AllowList",
        "metadata": {"name": "c"},
        "items": [{"ip": "::1"}],
    }
    typed = {
        "apiVersion": "v1",
        "kind": "ConfigMapList",
        "items": [{"metadata": {"name": name}} for name in "ab"],
    }
    listed = {"apiVersion": "v1", "kind": "List", "items": [typed, custom]}
    rendered = await checkout.render({"app/all.json": json.dumps(listed)})
    assert [each["kind"] for each in objects(rendered)] == ["ConfigMap", "ConfigMap", "AllowList"]


async def test_a_path_that_is_missing_or_renders_nothing_is_an_error(checkout):
    with pytest.raises(InputError, match="app: renders no objects"):
        await checkout.render({"app/README.md": "Soon."})
    with pytest.raises(InputError, match="apps: no such file or folder at this commit; did you mean app"):
        await checkout.render(source={"path": "apps/qa"})


async def test_a_path_may_be_one_file_or_the_root(checkout):
    checkout.write({"a.yaml": config_map("a"), "b.yaml": config_map("b"), ".git/c.yaml": config_map("c")})
    assert list(by_name(await checkout.render(source={"path": "b.yaml"}))) == ["b"]
    assert list(by_name(await checkout.render(source={"path": "/"}))) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            chart("app") | {"app/kustomization.yaml": ""},
            r"kustomize \(kustomization.yaml\) or helm \(Chart.yaml\)",
        ),
        ({"app/base/kustomization.yaml": ""}, "holds app/base/kustomization.yaml"),
        (chart("app/chart"), "set the source's `path` to app/chart"),
        ({"app/t.yaml": TEMPLATE}, "a plain manifest among Templates"),
        ({"app/deep/t.yaml": TEMPLATE}, "is an OpenShift Template"),
    ],
)
async def test_an_ambiguous_folder_is_an_error(checkout, files, message):
    with pytest.raises(InputError, match=message):
        await checkout.render({"app/a.yaml": config_map("a"), **files})


@pytest.mark.parametrize(("renderer", "second"), [("plain", "stored"), ("template", "processed")])
async def test_naming_the_renderer_settles_it(checkout, renderer, second):
    files = {"app/a.yaml": config_map("a"), "app/t.yaml": TEMPLATE, "app/kustomization.yaml": ""}
    assert list(by_name(await checkout.render(files, source={"renderer": renderer}))) == ["a", second]


async def test_values_files_that_nothing_would_read_are_refused(checkout):
    with pytest.raises(InputError, match="nothing would read"):
        await checkout.render({"app/a.yaml": config_map("a")}, source={"valuesFiles": ["a.yaml"]})


def test_a_source_needs_those_that_hold_its_chart_and_values():
    files = [{"path": "a.yaml", "source": "config"}]
    main = Source.model_validate({"repo": "r", "helm": {"chart": {"source": "chart"}}, "valuesFiles": files})
    others = dict.fromkeys(["chart", "config", "unrelated"], Source(repo="r"))
    assert sources_needed("main", others | {"main": main}) == {"main", "chart", "config"}
    with pytest.raises(InputError, match="there is no source chart"):
        sources_needed("main", {"main": main})


async def test_only_what_has_changed_since_the_last_render_is_parsed(checkout):
    async def parsed(changing):
        files = {"app/same.yaml": config_map("same"), "app/changing.yaml": config_map(changing)}
        with mock.patch("towpath.render.manifests.read_yaml", wraps=read_yaml) as reading:
            assert set(by_name(await checkout.render(files))) == {"same", changing}
        return [call.args[1] for call in reading.call_args_list]

    await parsed("first")
    assert await parsed("second") == ["app/changing.yaml"]
    assert await parsed("second") == []
    # Or an agent would grow with each release.
    assert await parsed("first") == ["app/changing.yaml"]
