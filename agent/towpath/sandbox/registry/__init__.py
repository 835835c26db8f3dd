"""An OCI registry that keeps its images on disk.

`crane registry serve` forgets its manifests on restart, and CNCF Distribution has to be compiled first.
"""
