"""One function per request. Each gives facts and an answer, or raises a Refusal."""
