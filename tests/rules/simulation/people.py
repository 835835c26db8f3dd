"""The moves of a `History` that people and builds make."""

from tests.rules.commands import configure
from tests.rules.simulation import plans
from tests.rules.simulation.plans import APP, APPROVERS, CLUSTERS, NEEDED_APP

_FAULTS = (
    "invalid",
    "slow",
    "retries",
    "crashes",
    "crashes",
    "crashes",
    "hangs",
    "hangs",
    "fails-before",
    "fails-after",
)


def _visit(history):
    """Mostly one that waits, so that requests are not all refused."""
    waiting = [(one.version, one.environment) for one in history.fleet.ledger.app(APP).open_rollouts()]
    anywhere = (history.pick(*history.versions[-3:] or ["1"]), history.pick(*history.model.plans))
    return "{} {} --env {}".format(APP, *history.pick(anywhere, *waiting[-2:]))


def release(history):
    if history.random.random() < 0.1:
        history.ask(f"release {NEEDED_APP} {history.pick(1, 1, 2)}")
        return
    version, ref = (
        str(len(history.versions) + 1),
        history.pick(*["main"] * 6, "contrib", "contrib", "feature"),
    )
    history.do(history.pick("push", "push acme/web:stable"))
    ticket, commit = history.pick("", "--annotation ticket=1"), version.rjust(40, "0")
    command = f"release {APP} {version} --origin-ref {ref} --origin-commit {commit} {ticket}"
    if history.ask(f"as {history.pick('admin', 'admin', 'ann')} {command}"):
        history.versions.append(version)
        if history.random.random() < 0.6:
            cluster = history.pick(*history.pick(*history.model.plans.values()).clusters)
            history.do(f"fault {version} {history.pick(*_FAULTS)} {cluster}")
    if ref == "contrib" and history.pick(True, False):
        history.ask(f"as ann trust {APP} {commit}")


def promote(history):
    flags = (
        "--override --reason urgent",
        "--prepare-only",
        "--annotation ticket=2",
        f"--cluster {history.pick(*CLUSTERS)}",
    )
    history.ask(f"promote {_visit(history)} {history.pick('', '', '', *flags)}")


def approve(history):
    visit = _visit(history)
    for name in history.random.sample(APPROVERS, history.pick(1, 2)):
        history.ask(f"as {name} approve {visit}")
    if history.random.random() < 0.2:
        reconfigure(history)


def stop_it(history):
    history.ask(f"{history.pick('abort', 'as ann reject')} {_visit(history)}")


def roll_back(history):
    flags = (f"--to {history.pick(*history.versions or ['1'])}", f"--cluster {history.pick(*CLUSTERS)}")
    verb = history.pick(*["rollback"] * 6, "remove")
    flag = history.pick("", "", *flags[verb == "remove" :])
    history.ask(f"{verb} {APP} --env {history.pick(*history.model.plans)} {flag}")


def freeze(history):
    scope = history.pick(APP, f"{APP} --env {history.pick(*history.model.plans)}")
    history.ask(history.pick(f"freeze {scope}", f"freeze {scope} --for 10m", *[f"unfreeze {scope}"] * 3))


def reconfigure(history):
    changed = plans.changed(history.model.plans, history.random)
    if history.fleet.is_up and configure(history.fleet, plans.pipelines(changed)[:1]).accepted:
        history.log += [
            f"> configure {plan}" for plan in changed.values() if plan not in history.model.plans.values()
        ]
        history.model.plans = changed


def change_a_cluster(history):
    if not history.fleet.is_up:
        return
    if history.model.inactive:
        bring_back(history, min(history.model.inactive))
    elif history.do(
        history.pick(
            f"cluster {(cluster := history.pick(*CLUSTERS))} --suspended", f"delete Cluster/{cluster}"
        )
    ):
        history.model.leave(cluster)


def bring_back(history, cluster):
    was_deleted = cluster not in history.fleet.configuration.clusters
    if history.do(f"cluster {cluster}"):
        history.model.inactive.remove(cluster)
        if was_deleted:
            # What it said meanwhile was refused.
            history.do(f"agent {cluster} starts")


def roll_back_locally(history):
    plan, to = history.pick(*history.model.plans.values()), history.pick("1", "1", *history.versions[:3])
    cluster = history.pick(*plan.clusters)
    history.log.append(f"> rollback {APP} --env {plan.name} --local --context {cluster} --to {to}")
    history.fleet.agents[cluster].ask_for_rollback(plan.name, to)
    if history.pick(True, False):
        history.fleet.settle()
        history.do(f"agent {cluster} is-released")
