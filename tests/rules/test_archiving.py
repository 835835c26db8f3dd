"""That a release has been archived changes no decision, except that it enters nowhere by itself."""

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet

DEV = "{name: dev, targets: [lab/shop], start: [{refs: [main, stable, feature]}]}"
PLAIN_DEV = "{name: dev, targets: [lab/shop]}"
OF_IMAGES = "[{image: acme/web, semver: ^1}]"
OF_BOTH = "[{image: acme/web, semver: ^1}, {source: default}]"


class Shop:
    def __init__(self, archives):
        self._fleet, self.archives = Fleet(), archives
        self.do("history aaaaaaa bbbbbbb ccccccc ddddddd", "images acme/web:0")

    @property
    def state(self):
        return self._fleet.partition_state.app("shop")

    def do(self, *commands):
        for command in commands:
            answer = run(self._fleet, command)
            assert answer is None or answer.accepted, (command, answer)
        return answer

    def configure(self, *environments, subscriptions="[]"):
        self.do(
            f"pipeline shop\n  environments: [{', '.join(environments)}]\n  subscriptions: {subscriptions}"
        )

    def release(self, ref, *releases):
        self.do(*(f"release shop {one} --origin-ref {ref}" for one in releases))

    def outdate(self, *versions):
        self.release("feature", *(f"{one} --from none" for one in "wxyz"))
        assert not self.archives or set(versions) <= self.state.archived.keys()

    def current(self, environment):
        current = self.state.environment(environment).current
        return current and current.version

    def images_in(self, environment):
        release = self.state.releases[self.current(environment)].as_ordered_in(environment)
        return [one.reference.removeprefix("docker.io/") for one in release.images]


@pytest.fixture(params=[True, False], ids=["archived", "kept"])
def shop(request, monkeypatch):
    monkeypatch.setattr("towpath.rules.decide.RECENT_RELEASES", 3 if request.param else 99)
    # The worst case, which coordinators of 0.4.0 have left: the default branch's latest is archived too.
    monkeypatch.setattr("towpath.rules.decide.latest_release", lambda _: None)
    return Shop(archives=request.param)


@pytest.mark.parametrize("ref", ["main", "stable"])
def test_a_build_is_late_behind_its_branchs_latest(shop, ref):
    shop.configure(DEV)
    shop.release(ref, "new --commit ccccccc", "late --commit aaaaaaa")
    shop.outdate("new")
    shop.release(ref, "again --commit bbbbbbb")
    assert [one.version for one in shop.state.releases["again"].behind] == ["new"]
    assert shop.current("dev") == "z"


def test_a_build_is_late_also_after_one_that_is_not_known_to_be(shop):
    shop.configure(DEV)
    shop.release("stable", "new --commit ccccccc")
    shop.outdate("new")
    shop.do("fault oldest slow")
    shop.release("stable", "oldest --commit aaaaaaa", "old --commit bbbbbbb")
    shop.do("wait 2m")
    assert shop.current("dev") == "z"


def test_a_late_builds_image_is_not_carried_over(shop):
    shop.configure(DEV)
    shop.release("main", "new --commit bbbbbbb --image acme/web:2", "old --commit aaaaaaa --image acme/web:1")
    shop.outdate("old")
    shop.release("main", "next --commit ccccccc")
    assert (shop.current("dev"), shop.images_in("dev")) == ("next", ["acme/web:2"])


@pytest.mark.parametrize("between", [1, 11])
def test_a_late_build_replaces_no_image_however_long_ago_it_was_chosen(shop, between):
    shop.configure(DEV)
    shop.release("main", "new --commit bbbbbbb --image acme/web:2")
    shop.release("main", *(f"{number} --commit ccccccc" for number in range(between)))
    shop.outdate("new")
    shop.release("main", "old --commit aaaaaaa --image acme/web:1", "next --commit ddddddd")
    assert (shop.current("dev"), shop.images_in("dev")) == ("next", ["acme/web:2"])


def test_a_release_that_took_an_image_before_it_was_known_to_be_late_waits(shop):
    shop.configure(DEV)
    shop.release("main", "new --commit bbbbbbb --image acme/web:2")
    shop.outdate("new")
    shop.do("agent lab stops")
    shop.release("main", "old --commit aaaaaaa --image acme/web:1", "next --commit ccccccc")
    shop.release("main", "last --commit ddddddd")
    shop.do("agent lab starts", "wait 2m")
    for version in ("next", "last"):
        [wait] = shop.state.rollout_of(version, "dev").waits
        assert "new" in wait.cause and wait.cause.endswith("a later build of it")


def test_a_late_builds_image_goes_on_if_no_newer_build_has_one(shop):
    shop.configure(DEV)
    shop.release("main", "new --commit bbbbbbb")
    shop.outdate("new")
    shop.release("main", "old --commit aaaaaaa --image acme/web:1", "next --commit ccccccc")
    assert (shop.current("dev"), shop.images_in("dev")) == ("next", ["acme/web:1"])


def test_discovery_builds_on_the_default_branchs_latest_commit(shop):
    shop.configure(DEV)
    shop.release("main", "1 --commit bbbbbbb", "2 --commit ccccccc", "late --commit aaaaaaa")
    shop.outdate("2")
    shop.configure(DEV, subscriptions=OF_BOTH)
    shop.do("found shop web=1.0.0")
    assert shop.state.releases["1.0.0"].pins["source:default"] == "ccccccc"
    assert ("2" in shop.state.archived) == shop.archives


def test_discovery_does_not_release_a_recalled_tag_again(shop):
    shop.configure(PLAIN_DEV, subscriptions=OF_IMAGES)
    shop.do("found shop web=1.1.0", "found shop web=1.99.0", "recall shop 1.99.0 --reason flaw")
    shop.release("main", "back --image acme/web:1.0.0")
    shop.do("found shop web=1.2.0")
    shop.outdate("1.99.0")
    assert shop.do("found shop web=1.99.0").message == "there is nothing new to release"


def test_discovery_keeps_a_commit_that_was_there_before_the_recalled_release(shop):
    shop.configure(DEV, subscriptions=OF_BOTH)
    shop.do("found shop web=1.1.0 default=a1", "found shop web=1.2.0")
    shop.outdate("1.1.0")
    shop.do("recall shop 1.2.0 --reason flaw", "found shop web=1.3.0")
    assert shop.current("dev") == "1.3.0"


def test_a_rollback_reaches_the_release_that_a_recall_could_not(shop):
    shop.configure(PLAIN_DEV)
    shop.release("main", *"12345")
    shop.do("fault 2 hangs", "rollback shop --env dev --to 2", "recall shop 2 --reason flaw")
    shop.do("rollback shop --env dev --to 1")
    assert shop.current("dev") == "1"


@pytest.mark.parametrize(("last", "barred"), [("5", []), ("5 --image acme/web:2", ["5"])])
def test_a_local_rollback_bars_no_image_that_it_returns_to(shop, last, barred):
    shop.configure(PLAIN_DEV)
    shop.release("main", "1 --image acme/web:1", *"234", last)
    shop.do("agent lab rolls-back 1", "wait 1m")
    assert [one.choice.chosen_in for one in shop.state.unwanted_images] == barred


def test_a_rejected_release_stays_out_after_a_rename(shop):
    place = "targets: [us/shop], start: [{refs: [stable]}]"
    shop.configure(DEV, f"{{name: prod, {place}, approval: {{allowSelf: true}}}}")
    shop.release("stable", "1")
    shop.do("approve shop 1 --env prod")
    shop.release("stable", "2")
    shop.do("reject shop 2 --env prod --reason no")
    shop.outdate("2")
    shop.configure(DEV, f"{{name: live, {place}}}")
    shop.do("wait 1m", "promote shop 2 --env dev")
    assert (shop.current("dev"), shop.current("live")) == ("2", "1")


def test_a_new_environment_passes_over_a_late_build(shop):
    stage = "{name: stage, targets: [lab/stage], start: [{refs: [main]}]}"
    shop.configure(DEV, stage)
    shop.release("main", "good --commit ccccccc", "late --commit aaaaaaa")
    shop.outdate("late")
    shop.configure(DEV, stage, "{name: qa, targets: [us/shop], start: [{refs: [main]}], after: []}")
    assert shop.current("qa") == "good"


@pytest.mark.parametrize("history", [3, 100])
@pytest.mark.parametrize("after", ["dev", "stage"])
def test_a_new_environment_gets_only_the_newest_that_has_come_as_far(shop, after, history, monkeypatch):
    for module in ("evolve.rollouts", "rollout.admission"):
        monkeypatch.setattr(f"towpath.rules.{module}.REMEMBERED_HISTORY", history)
    stage = "{name: stage, targets: [lab/stage], start: [{refs: [stable], when: manual}]}"
    shop.configure(DEV, stage)
    shop.release("stable", "1")
    shop.do("promote shop 1 --env stage")
    shop.release("stable", "2")
    shop.outdate("2")
    shop.configure(
        DEV, stage, f"{{name: prod, targets: [us/shop], start: [{{refs: [stable]}}], after: {after}}}"
    )
    assert shop.current("prod") == ("1" if after == "stage" else None if shop.archives else "2")
