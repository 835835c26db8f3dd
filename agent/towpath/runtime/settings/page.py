from typing import Annotated

from pydantic import Field

from towpath.model.base import Model, text_like


class PageSettings(Model):
    token_header: Annotated[str, *text_like(r"[-A-Za-z0-9]+", "a header's name")] = "Authorization"
    """Where a proxy in front puts the viewer's OIDC token, with or without `Bearer`. It is verified like any
    other."""
    public_apps: list[str] = Field(default_factory=list)
    """Anyone may see these on the page without signing in. `*` matches any text."""
