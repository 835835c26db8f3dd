"""The built-in kinds that run no pods but have a status worth waiting for."""

import json

from towpath.kube.health.reading import condition, field, text
from towpath.kube.health.verdict import Verdict
from towpath.model.base import KubeObject


def judge_claim(claim: KubeObject) -> Verdict:
    match text(claim, "status", "phase"):
        case "Bound":
            return Verdict("healthy", "bound")
        case "Lost":
            return Verdict("failed", "its volume is lost")
    return Verdict("progressing", "is not bound to a volume yet")


def judge_service(service: KubeObject) -> Verdict:
    if text(service, "spec", "type") == "LoadBalancer":
        return judge_address(service)
    return Verdict("healthy", "exists")


def judge_address(kube_object: KubeObject) -> Verdict:
    if field(kube_object, "status", "loadBalancer", "ingress"):
        return Verdict("healthy", "has an address")
    return Verdict("progressing", "has no address yet")


def judge_definition(definition: KubeObject) -> Verdict:
    status = field(definition, "status")
    if (terminating := condition(status, "Terminating")).true:
        return Verdict("progressing", str(terminating))
    if (names := condition(status, "NamesAccepted")).false:
        return Verdict("failed", str(names))
    if (schema := condition(status, "NonStructuralSchema")).true:
        return Verdict("failed", str(schema))
    established = condition(status, "Established")
    return Verdict("healthy" if established.true else "progressing", str(established))


def judge_api_service(api_service: KubeObject) -> Verdict:
    available = condition(field(api_service, "status"), "Available")
    return Verdict("healthy" if available.true else "progressing", str(available))


def judge_autoscaler(autoscaler: KubeObject) -> Verdict:
    """Missing metrics do not count: new pods have none for a minute, and they serve all the same."""
    status = field(autoscaler, "status")
    if annotated := text(autoscaler, "metadata", "annotations", "autoscaling.alpha.kubernetes.io/conditions"):
        # autoscaling/v1 has no field for conditions.
        try:
            status = {"conditions": json.loads(annotated)}
        except ValueError:
            return Verdict("progressing", "its conditions annotation is not JSON")
    if (active := condition(status, "ScalingActive")).reason == "InvalidSelector":
        return Verdict("failed", str(active))
    able = condition(status, "AbleToScale")
    return Verdict(
        "healthy" if able.true and not able.reason.startswith("Failed") else "progressing", str(able)
    )
