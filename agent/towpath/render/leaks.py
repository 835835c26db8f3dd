"""What a program said, fit to be shown although it was given decrypted values."""

import re

from towpath.model.redaction import MASK
from towpath.render.job import Job

# Go's parsers quote the start of a value, which no search for the whole value would find.
_EXCERPT = re.compile(r"`[^`]*`")


def safe_message(job: Job, output: str) -> str:
    scrubbed = job.request.redactor.scrub(output)
    if job.decrypted:
        scrubbed = _EXCERPT.sub(MASK, scrubbed)
    return " ".join(scrubbed.removeprefix("Error: ").split())[:1500]
