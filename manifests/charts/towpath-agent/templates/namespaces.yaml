{{- if .Values.createNamespaces }}
{{- range .Values.namespaces }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  # A privileged pod could read the Secrets of every pod on its node.
  labels: {pod-security.kubernetes.io/enforce: baseline}
  # It holds the apps and their data.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}
