"""One module per name in `RendererName`, each with `evidence` and `render`."""
