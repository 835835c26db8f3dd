import pytest

from tests.images.registries import pod
from towpath.images.choices import Chooser
from towpath.model.documents.objects import FieldSelector, ImageRule
from towpath.model.errors import InputError
from towpath.model.state.release_inputs import ImageChoice

DIGEST = "sha256:" + "a" * 64
SPEC = {"containers": [{"name": "app", "image": "app"}]}


def resource(api_version, kind, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, **body}


def survey(kube_object, choices=(), rules=None, fields=(), pins=None):
    return Chooser(
        [
            ImageChoice(name=name, reference=reference, chosen_in=version)
            for name, reference, version in choices
        ],
        {name: ImageRule(match=match) for name, match in (rules or {}).items()},
        pins or {},
    ).survey([kube_object], list(fields))


def outcome(image, choices=(), rules=None, pins=None):
    [wanted] = survey(pod(image), choices, rules, pins=pins).wanted
    return wanted.name, wanted.text, wanted.choice


@pytest.mark.parametrize(
    ("kube_object", "places"),
    [
        (
            resource("v1", "Pod", spec={"initContainers": [{"image": "a"}], **SPEC}),
            ["spec.initContainers[0].image", "spec.containers[0].image"],
        ),
        (
            resource("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": {"spec": SPEC}}}}),
            ["spec.jobTemplate.spec.template.spec.containers[0].image"],
        ),
        (
            resource("v1", "Pod", spec={"volumes": [{"image": {"reference": "data"}}], **SPEC}),
            ["spec.containers[0].image", "spec.volumes[0].image.reference"],
        ),
        (resource("db.test/v1", "Db", spec={"image": "db:1"}), ["spec.image"]),
        (
            resource("db.test/v1", "Db", spec={"pools": [{"pod": SPEC}]}),
            ["spec.pools[0].pod.containers[0].image"],
        ),
        (resource("tekton.dev/v1", "Task", spec={"steps": [{"image": "a"}]}), ["spec.steps[0].image"]),
        (resource("db.test/v1", "Db", spec={"image": {"repository": "db", "tag": "1"}}), []),
        (resource("db.test/v1", "Db", spec={"image": "", "containers": [None, {"image": 7}, {}]}), []),
        (resource("v1", "ConfigMap", data={"image": "app:1"}), []),
        (resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec={"default": SPEC}), []),
        (resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec={"values": SPEC}), []),
        (pod("auto"), []),
    ],
)
def test_images_are_found_where_they_run_and_nowhere_else(kube_object, places):
    assert [str(wanted.field.location) for wanted in survey(kube_object).wanted] == places


@pytest.mark.parametrize(
    ("name", "value", "image"),
    [
        ("HELPER_IMAGE", "busybox:1.36", "docker.io/library/busybox:1.36"),
        ("HELPER_IMAGE", "ghcr.io/acme/helper", "ghcr.io/acme/helper:latest"),
        ("ANYTHING", "ghcr.io/acme/helper:1", "ghcr.io/acme/helper:1"),
        ("DATABASE", "db:5432", None),
        ("ENDPOINT", "api.example.com/v1", None),
        ("LOGO_IMAGE", "https://example.com/logo", None),
        ("LOGO_IMAGE", "cdn.example.com/logo.png", None),
        ("LOGO_IMAGE", "static/logo", None),
        ("IMAGE_SIZE", "16:9", None),
    ],
)
def test_what_a_variable_holds_looks_like_an_image_by_its_shape_or_its_name(name, value, image):
    web = pod("app")
    web["spec"]["containers"][0]["env"] = [{"name": name, "value": value}]
    assert [str(one.image) for one in survey(web).unpinned] == ([image] if image else [])


def test_further_paths_can_be_configured():
    database = resource("db.test/v1", "Db", spec={"workers": [{"from": "a"}, {"from": "b"}], "other": "c"})
    fields = [
        FieldSelector(kind="Db", paths=["spec.workers[*].from", "spec.absent"]),
        FieldSelector(kind="Db", name="another", paths=["spec.other"]),
    ]
    assert [wanted.text for wanted in survey(database, fields=fields).wanted] == ["a", "b"]


def test_a_container_with_a_malformed_image_is_an_error_that_names_the_field():
    with pytest.raises(InputError, match=r"Pod/web: spec.containers\[1\].image: 'app:' is not an image"):
        survey(pod("app", "app:"))


def test_a_custom_resources_field_that_is_no_image_is_only_noted():
    found = survey(resource("vm.test/v1", "Vm", spec={"image": "Ubuntu 24.04"}))
    assert (found.wanted, found.notes) == (
        [],
        ["Vm/x: spec.image is not an image reference, and is left as it is"],
    )


@pytest.mark.parametrize("name", ["mongo", "library/mongo", "docker.io/mongo", "docker.io/library/mongo"])
@pytest.mark.parametrize("written", ["mongo:6", "index.docker.io/library/mongo", f"mongo@{DIGEST}"])
def test_a_choice_matches_however_either_side_is_spelled(name, written):
    assert outcome(written, [(name, "mongo:7", "1")]) == ("docker.io/library/mongo", "mongo:7", name)


def test_a_choice_leaves_other_repositories_alone():
    choices = [("a.test/shop/api", "a.test/shop/api:2", "1")]
    assert [outcome(image, choices)[2] for image in ("b.test/shop/api", "a.test/shop/api-docs")] == [
        None,
        None,
    ]


def test_a_rule_gives_one_name_in_every_environment_with_or_without_a_choice():
    rules = {"api": "shop-*/api"}
    names = [
        outcome("r.test/shop-dev/api:1", rules=rules)[0],
        outcome("r.test/shop-prod/api:1", [("api", "ci.test/api:2", "1")], rules)[0],
        outcome("r.test/shop-qa/api:1", [("r.test/shop-qa/api", "ci.test/api:2", "1")], rules)[0],
    ]
    assert names == ["api"] * 3


@pytest.mark.parametrize(
    "written", ["ci.test/built:2", f"ci.test/built@{DIGEST}", f"ci.test/built:2@{DIGEST}"]
)
def test_a_field_that_holds_the_chosen_image_already_counts_as_a_match(written):
    found = outcome(
        written, [("api", "ci.test/built:2", "1")], {"api": "shop/api"}, {"image:ci.test/built:2": DIGEST}
    )
    assert found == ("api", "ci.test/built:2", "api")


def test_two_names_for_one_image_each_keep_their_own_field():
    choices = [("web", "r.test/all:1", "1"), ("worker", "r.test/all:1", "1")]
    assert [wanted.choice for wanted in survey(pod("web", "worker"), choices).wanted] == ["web", "worker"]


def test_a_later_release_wins_over_a_carried_choice_and_an_exact_name_over_a_short_one():
    exact, short = "r.test/shop/api", "api"
    assert outcome(f"{exact}:0", [(short, f"{exact}:2", "2"), (exact, f"{exact}:1", "1")])[2] == short
    assert outcome(f"{exact}:0", [(short, f"{exact}:2", "2"), (exact, f"{exact}:1", "2")])[2] == exact


def test_a_carried_choice_that_git_happens_to_hold_does_not_beat_a_new_one():
    name = "r.test/shop/api"
    assert outcome(f"{name}:1", [("api", f"{name}:2", "2"), (name, f"{name}:1", "1")])[1] == f"{name}:2"
