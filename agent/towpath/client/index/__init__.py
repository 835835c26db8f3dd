"""The journal's index, as readers and the coordinator use it. docs/internals/journal-index.md explains it."""
