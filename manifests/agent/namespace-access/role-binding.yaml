# The built-in role grows with the custom resources that operators open to a namespace's admins. It cannot
# change quotas or the namespace's Pod Security level.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towpath-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {kind: ServiceAccount, name: towpath-agent, namespace: towpath-agent}
