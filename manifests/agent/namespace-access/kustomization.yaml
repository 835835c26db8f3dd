# Lets the agent deploy to one namespace: kubectl apply --namespace shop -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - role-binding.yaml
