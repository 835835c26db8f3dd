# The sandbox's Cluster documents, with the labels that the pipeline selects by.
resources: [clusters.yaml]
patches:
  - target: {kind: Cluster, name: us}
    patch: "{kind: Cluster, metadata: {name: us, labels: {region: na}}}"
  - target: {kind: Cluster, name: ap}
    patch: "{kind: Cluster, metadata: {name: ap, labels: {region: apac}}}"
