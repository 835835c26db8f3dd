apiVersion: v1
kind: ServiceAccount
metadata:
  name: towpath-agent
automountServiceAccountToken: false
---
# It can neither read its own Secret through the API, nor change its own settings.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towpath-agent
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [towpath-cluster-hold]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towpath-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towpath-agent}
subjects:
  - {kind: ServiceAccount, name: towpath-agent}
