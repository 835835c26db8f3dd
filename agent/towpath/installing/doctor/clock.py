from datetime import UTC, datetime, timedelta

from towpath.installing.doctor.findings import Finding, failed, ok, warning
from towpath.rules.world import CLOCK_TOLERANCE

_NOTICEABLE = timedelta(seconds=30)


def compare_clocks(other: str, time_there: datetime) -> Finding:
    lead = datetime.now(UTC) - time_there
    if abs(lead) <= _NOTICEABLE:
        return ok("clock", f"within {_NOTICEABLE.seconds}s of {other}'s")
    message = f"{abs(lead).total_seconds():.0f}s {'ahead of' if lead > timedelta() else 'behind'} {other}'s"
    remedy = f"run NTP on both machines; from {CLOCK_TOLERANCE.seconds}s on, rollouts wait"
    return (failed if abs(lead) > CLOCK_TOLERANCE else warning)("clock", message, remedy)
