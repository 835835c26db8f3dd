"""YAML and JSON manifests, in a folder and all below it, or in one file."""

from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.render.folders import find_documents, is_template
from towpath.render.job import Job


def evidence(job: Job) -> None:
    """It takes the folders that no other renderer claims."""


async def render(job: Job) -> list[Manifest]:
    job.refuse_values_files("plain manifests")
    manifests = []
    for found in await find_documents(job):
        if is_template(found.document.data) and job.source.renderer is None:
            raise InputError(
                f"{found.document.place()}: is an OpenShift Template; "
                "set the source's `renderer` to template to process it, or to plain to store it as it is"
            )
        manifests += found.manifests()
    return manifests
