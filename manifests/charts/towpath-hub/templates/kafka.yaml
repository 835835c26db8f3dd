{{- if eq .Values.bus "kafka" }}
{{- range $part := list "coordinator" "web" }}
{{- $values := get $.Values $part }}
{{- $labels := include "towpath.labels" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towpath-{{ $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  replicas: {{ ternary 0 $values.replicas $.Values.maintenance }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      {{- include "towpath.podMetadata" (dict "root" $ "component" $part "settings" $values.settings) | nindent 6 }}
    spec:
      serviceAccountName: towpath-{{ $part }}
      automountServiceAccountToken: false
      {{- include "towpath.placement" $ | nindent 6 }}
      # No user or group is named, so that OpenShift can choose them.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      containers:
        {{- include (print "hub." $part) (dict "root" $ "volume" "settings" "shared" false) | nindent 8 }}
      volumes:
        {{- include "hub.settingsVolume" (dict "root" $ "volume" "settings" "part" $part) | nindent 8 }}
        {{- if eq $part "web" }}
        - name: tmp
          emptyDir: {}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towpath-{{ $part }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- end }}
{{- end }}
