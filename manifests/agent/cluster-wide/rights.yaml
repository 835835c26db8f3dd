apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: towpath-agent-admin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {kind: ServiceAccount, name: towpath-agent}
---
# Add a rule for each cluster-scoped kind that apps may bring, such as customresourcedefinitions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towpath-agent
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: towpath-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: towpath-agent}
subjects:
  - {kind: ServiceAccount, name: towpath-agent}
