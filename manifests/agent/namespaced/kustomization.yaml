# The agent, with no rights outside its own namespace. ../namespace-access lets it into another.
# It needs a ConfigMap and a Secret called towpath-agent; `towpath enrol` writes an overlay with both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: towpath-agent
resources:
  - namespace.yaml
  - rights.yaml
  - deployment.yaml
  - network-policy.yaml
