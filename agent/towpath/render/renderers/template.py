"""OpenShift Templates, processed here, so that neither `oc` nor an OpenShift server is needed."""

import contextlib
import hmac
import json
import re

from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.yaml_text import decode_text, read_yaml
from towpath.render.folders import MANIFEST_SUFFIXES, Found, find_documents, is_template
from towpath.render.job import Job
from towpath.render.manifests import manifests_in
from towpath.render.templates.expressions import generate
from towpath.render.templates.live_values import live_values
from towpath.render.templates.parameter_files import files_for, note_unread_files, read_parameters
from towpath.render.templates.processing import Template, parse_template, process

_TEMPLATE_KIND = re.compile(r"""kind["']?\s*:\s*["']?Template\b""")


def evidence(job: Job) -> str | None:
    for file in job.path.entries() or [job.path]:
        if file.name.lower().endswith(MANIFEST_SUFFIXES):
            # What cannot be read is for the renderer to report.
            with contextlib.suppress(InputError):
                content = file.read()
                if _TEMPLATE_KIND.search(decode_text(content, "")) and any(
                    is_template(document.data) for document in read_yaml(content, "")
                ):
                    return f"the Template in {file.name}"
    return None


async def render(job: Job) -> list[Manifest]:
    manifests = []
    for found in await find_documents(job):
        if is_template(found.document.data):
            manifests += await _process(job, found)
        elif job.source.renderer:
            manifests += found.manifests()
        else:
            raise InputError(
                f"{found.document.place()}: is a plain manifest among Templates; "
                "set the source's `renderer` to template to deploy both, or to plain to process nothing"
            )
    note_unread_files(job)
    return manifests


async def _process(job: Job, found: Found) -> list[Manifest]:
    template = parse_template(found.document)
    supplied, secret = await _supplied(job, found)
    values = {each.name: supplied.get(each.name, each.default) for each in template.parameters}
    to_generate = {
        each.name: each.expression
        for each in template.parameters
        if each.expression is not None and each.name not in supplied and not each.default
    }
    values |= await _generated(job, found, template, values, to_generate)
    if missing := [each.name for each in template.parameters if each.required and not values[each.name]]:
        raise InputError(
            f"{template.place}: required parameters have no value: {', '.join(missing)}; "
            f"set them in {job.request.environment}.env or in the pipeline's `values`"
        )
    without_secrets = process(template, values | dict.fromkeys([*secret, *to_generate], "\0"))
    manifests = []
    for index, data in enumerate(process(template, values)):
        encrypted = found.encrypted or data != without_secrets[index]
        manifests += manifests_in(data, f"{template.place}: objects[{index}]", encrypted=encrypted)
    return manifests


async def _supplied(job: Job, found: Found) -> tuple[dict[str, str], set[str]]:
    """The values, and which of them were decrypted."""
    supplied = {"TAILOR_NAMESPACE": job.request.namespace}
    secret: set[str] = set()
    for file in files_for(job, found.file):
        parameters = await read_parameters(job, file)
        supplied |= parameters
        secret = secret.union(parameters) if str(file) in job.decrypted else secret.difference(parameters)
    for name, value in job.request.values.items():
        if value is not None:
            supplied[name] = value if isinstance(value, str) else json.dumps(value)
    return supplied, secret


async def _generated(
    job: Job, found: Found, template: Template, known: dict[str, str], expressions: dict[str, str]
) -> dict[str, str]:
    """A live Secret comes first: after a restore it holds the password that the data was written with."""
    file = found.file.path.relative_to(job.path.folder.path).with_suffix("")
    keys = {name: f"{file}/{template.name}/{name}" for name in expressions}
    values: dict[str, str] = {}
    if keys and (live := job.request.live):
        namespace = job.request.namespace
        values = {name: live.generated[key] for name, key in keys.items() if key in live.generated}
        values |= await live_values(live, template, known, set(keys), namespace, secrets=True)
        if rest := keys.keys() - values.keys():
            values |= await live_values(live, template, known | values, rest, namespace, secrets=False)
    for name, key in keys.items():
        seed = hmac.digest(job.request.seed, key.encode(), "sha256")
        try:
            values[name] = job.generated[key] = values.get(name) or generate(expressions[name], seed)
        except InputError as error:
            raise InputError(f"{template.place}: parameter {name}: {error}") from None
    job.request.redactor.add(values)
    return values
