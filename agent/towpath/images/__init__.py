"""Finding, resolving, importing and rewriting container images."""
