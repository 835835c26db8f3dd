"""Parameter files, found as OpenDevStack and Tailor users keep them and read as `oc process` reads them."""

import re

from towpath.model.errors import InputError
from towpath.model.yaml_text import decode_text
from towpath.render.job import Job
from towpath.render.repository import RepoPath
from towpath.render.sops import read_plaintext

_ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z_][\w.-]*)\s*[=:]\s*(.*)")
_BEFORE_COMMENT = re.compile(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'[^']*'|["'].*)*""")
_ESCAPES = {"n": "\n", "r": "\r"}


def files_for(job: Job, template: RepoPath) -> list[RepoPath]:
    """From the most general to the most specific. The last one wins."""
    request, stem = job.request, template.path.stem
    environment, cluster = request.environment, request.cluster
    names = [stem]
    for scope in (environment, request.namespace, f"cluster-{cluster}", f"{environment}.{cluster}"):
        names += [scope, *(f"{name}{separator}{scope}" for name in (request.app, stem) for separator in "-.")]
    folders = (job.path.folder, template.parent)
    present = [{entry.name.lower(): entry for entry in folder.entries()} for folder in folders]
    found = [
        folder[file]
        for name in names
        for file in (f"{name}.env".lower(), f"{name}.env.enc".lower())
        for folder in present
        if file in folder
    ]
    # `<app>-<environment>.env` is often `<namespace>.env` too, and then counts as the latter.
    return [*sorted(set(found), key=found[::-1].index, reverse=True), *job.listed_values_files()]


def note_unread_files(job: Job) -> None:
    """Those that seem meant for this environment, but bear the name of no template."""
    for entry in job.path.entries():
        if (
            re.search(rf"[-.]{job.request.environment}\.env(\.enc)?$", entry.name)
            and str(entry) not in job.files
        ):
            job.notes.append(f"{entry}: not read; name it after a template, or list it in `valuesFiles`")


async def read_parameters(job: Job, file: RepoPath) -> dict[str, str]:
    content = await read_plaintext(job, file)
    if file.name.lower().endswith(".enc") and str(file) not in job.decrypted:
        raise InputError(
            f"{file}: holds Tailor's OpenPGP values, which Towpath cannot read; get them with "
            f"`tailor secrets reveal`, and replace the file with the output of "
            "`sops encrypt --input-type dotenv --output-type dotenv`"
        )
    job.files.append(str(file))
    parameters = parse_parameters(decode_text(content, str(file)), str(file))
    if str(file) in job.decrypted:
        job.request.redactor.add(parameters)
    return parameters


def parse_parameters(text: str, file: str) -> dict[str, str]:
    parameters = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (assignment := _ASSIGNMENT.fullmatch(line.strip())):
            raise InputError(f"{file}:{number}: should be NAME=value")
        parameters[assignment[1]] = _value(assignment[2])
    return parameters


def _value(text: str) -> str:
    written = _BEFORE_COMMENT.findall(text)[0].strip()
    if len(written) < 2 or written[0] != written[-1] or written[0] not in "\"'":
        return str(written)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), written[1:-1])
