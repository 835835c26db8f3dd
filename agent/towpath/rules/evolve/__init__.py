"""How each fact changes an app's state. It reads nothing else, so a replay always gives the same state."""

from datetime import datetime

from towpath.model.events import facts
from towpath.model.events.checks import CheckGiven, CheckVoided
from towpath.model.events.discovery import SubscriptionAdvanced
from towpath.model.events.products import MembershipChanged, ProductReleased, ProductRolloutFact
from towpath.model.state.app import AppState
from towpath.rules.evolve import releases, rollouts, targets, transfers
from towpath.rules.evolve import rollouts as environments
from towpath.rules.evolve.products import evolve_product, forget_products, note_for_memberships


def evolve(state: AppState, fact: facts.Fact, at: datetime) -> None:
    if state.memberships:
        note_for_memberships(state, fact)
    # The cases are tried in turn, so the most frequent stand first.
    match fact:
        case facts.TargetReported():
            targets.take_report(state, fact, at)
            releases.take_git_findings(state, fact)
        case facts.ChangesListed():
            pass
        case facts.RolloutOpened():
            rollouts.open_rollout(state, fact, at)
        case facts.RolloutFact():
            _evolve_rollout(state, fact, at)
        case facts.ReleaseAccepted():
            releases.accept(state, fact)
        case facts.LockExtended():
            releases.extend_lock(state, fact)
        case facts.ReleaseArchived():
            releases.archive(state, fact)
        case facts.ReleaseUnarchived():
            releases.unarchive(state, fact)
        case SubscriptionAdvanced():
            releases.advance_subscription(state, fact, at)
        case facts.RecallIssued():
            state.recalls.append(fact.recall)
        case facts.RecallLifted():
            state.recalls.remove(fact.recall)
        case facts.RecallOverridden():
            state.recall_overrides.append(fact.override)
        case facts.CommitTrusted():
            releases.trust(state, fact)
        case CheckGiven():
            state.releases[fact.version].checks.setdefault(fact.environment, {})[fact.name] = fact.result
        case CheckVoided():
            del state.releases[fact.version].checks[fact.environment][fact.name]
        case facts.SoakEarned():
            releases.credit_soak(state, fact)
        case facts.ReleaseSkipped():
            state.releases[fact.version].skipped[fact.environment] = fact.newest
        case facts.AppSuspended():
            environments.suspend(state, fact)
        case facts.AppResumed():
            state.environments[fact.environment].suspensions.remove(fact.suspension)
        case facts.ModesChanged():
            targets.change_modes(state, fact)
        case facts.EnvironmentBarred():
            environments.bar(state, fact)
        case facts.TargetsForgotten():
            environments.forget(state, fact)
        case facts.TargetsTransferred():
            transfers.transfer(state, fact, at)
        case facts.JournalRestored():
            environments.doubt_all(state, fact)
            forget_products(state)
        case facts.JournalMoved():
            targets.note_move(state, fact)
        case MembershipChanged():
            state.memberships[fact.membership.key] = fact.membership
        case ProductReleased() | ProductRolloutFact():
            evolve_product(state, fact, at)
    state.index.rendered.clear()


def _evolve_rollout(state: AppState, fact: facts.RolloutFact, at: datetime) -> None:
    rollout = state.rollouts[fact.rollout]
    match fact:
        case facts.RolloutPromoted():
            rollouts.promote(state, rollout, fact)
        case facts.RolloutRedefined():
            rollouts.redefine(rollout, fact)
        case facts.ImageChoiceDropped():
            releases.drop_choice(state, rollout, fact)
        case facts.RolloutWaited():
            rollouts.wait(rollout, fact.waits, at)
        case facts.RolloutApproved():
            rollouts.approve(state, rollout, fact)
        case facts.ApprovalsVoided():
            rollouts.clear_approvals(state, rollout)
        case facts.RolloutStarted():
            rollouts.start(state, rollout, fact, at)
        case facts.TargetsOrdered():
            targets.give_orders(state, rollout, fact, at)
        case facts.OrdersWithdrawn():
            for name in fact.targets:
                targets.withdraw(state, rollout, name, [fact.stage])
        case facts.OrdersExpired():
            for name in fact.targets:
                rollout.legs[name].applies[fact.stage].expired = True
        case facts.TargetsDropped():
            for name, cause in fact.causes.items():
                rollout.legs[name].dropped = cause
                targets.withdraw(state, rollout, name, rollout.legs[name].applies)
        case facts.RolloutEnded():
            rollouts.end(state, rollout, fact, at)
