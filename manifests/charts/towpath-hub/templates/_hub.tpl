{{/* Takes the chart's root, the name of the volume with the settings, and whether it shares a pod. */}}
{{- define "hub.coordinator" -}}
- name: coordinator
  {{- include "towpath.container" .root | nindent 2 }}
  args: [coordinator]
  env:
    - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
    - {name: TOWPATH_MONITORING_PORT, value: "8081"}
    - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
    {{- range .root.Values.coordinator.env }}
    - {{ toJson . }}
    {{- end }}
  ports:
    - {name: monitoring, containerPort: 8081}
  {{- include "towpath.probes" "monitoring" | nindent 2 }}
  resources: {{ toJson .root.Values.coordinator.resources }}
  {{- include "hub.mounts" . | nindent 2 }}
{{- end }}

{{/* Likewise. */}}
{{- define "hub.web" -}}
{{- $name := ternary "web-monitoring" "monitoring" .shared }}
{{- $port := ternary 8082 8081 .shared -}}
- name: web
  {{- include "towpath.container" .root | nindent 2 }}
  args: [serve]
  env:
    - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
    - {name: TOWPATH_SERVE_PORT, value: "8080"}
    - {name: TOWPATH_SERVE_ADDRESS, value: "::"}
    - {name: TOWPATH_MONITORING_PORT, value: {{ quote $port }}}
    - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
    {{- range .root.Values.web.env }}
    - {{ toJson . }}
    {{- end }}
  ports:
    - {name: http, containerPort: 8080}
    - {name: {{ $name }}, containerPort: {{ $port }}}
  {{- include "towpath.probes" $name | nindent 2 }}
  resources: {{ toJson .root.Values.web.resources }}
  {{- include "hub.mounts" . | nindent 2 }}
    - {name: {{ ternary "web-tmp" "tmp" .shared }}, mountPath: /tmp}
{{- end }}

{{/* Not empty if discovery runs. Values that an earlier release left may lack the whole section. */}}
{{- define "hub.discovers" -}}
{{ dig "settings" "" (.Values.discovery | default dict) }}
{{- end }}

{{/* As for the coordinator. */}}
{{- define "hub.discovery" -}}
{{- $values := .root.Values.discovery }}
{{- $name := ternary "disc-monitoring" "monitoring" .shared }}
{{- $port := ternary 8083 8081 .shared -}}
- name: discovery
  {{- include "towpath.container" .root | nindent 2 }}
  args: [discover]
  env:
    - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
    - {name: TOWPATH_DISCOVER_CACHE, value: /var/cache/towpath}
    - {name: TOWPATH_DISCOVER_WEBHOOKS_PORT, value: "8090"}
    - {name: TOWPATH_DISCOVER_WEBHOOKS_ADDRESS, value: "::"}
    - {name: TOWPATH_MONITORING_PORT, value: {{ quote $port }}}
    - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
    {{- range $values.env }}
    - {{ toJson . }}
    {{- end }}
  ports:
    - {name: webhooks, containerPort: 8090}
    - {name: {{ $name }}, containerPort: {{ $port }}}
  {{- include "towpath.probes" $name | nindent 2 }}
  resources: {{ toJson $values.resources }}
  {{- include "hub.mounts" . | nindent 2 }}
    - {name: cache, mountPath: /var/cache/towpath}
    - {name: tmp, mountPath: /tmp}
{{- end }}

{{/* Takes the chart's root and the name of the volume with the settings. */}}
{{- define "hub.discoveryVolumes" -}}
{{ include "hub.settingsVolume" (dict "root" .root "volume" .volume "part" "discovery") }}
- name: cache
  emptyDir: {}
- name: tmp
  emptyDir: {}
{{- end }}

{{- define "hub.mounts" -}}
volumeMounts:
  - {name: {{ .volume }}, mountPath: /etc/towpath, readOnly: true}
  {{- if .shared }}
  - {name: bus, mountPath: /var/lib/towpath}
  {{- end }}
{{- end }}

{{/* Takes the chart's root, the volume's name, and `coordinator`, `web` or `discovery`. */}}
{{- define "hub.settingsVolume" -}}
- name: {{ .volume }}
  projected:
    defaultMode: 0440
    sources:
      - configMap: {name: towpath-{{ .part }}}
      - secret: {name: {{ (get .root.Values .part).secret | default (print "towpath-" .part) | quote }}}
{{- end }}

{{/* A Deployment that has the volume, as far as its containers. Takes the root, a component and replicas. */}}
{{- define "hub.withVolume" -}}
{{- $values := .root.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towpath-{{ .component }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ include "towpath.labels" .component }}
spec:
  replicas: {{ .replicas }}
  # Only one node can have the volume.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "towpath.labels" .component }}
  template:
    metadata:
      {{- $settings := list $values.coordinator.settings $values.web.settings (include "hub.discovers" .root) | compact }}
      {{- include "towpath.podMetadata" (dict "root" .root "component" .component "settings" $settings) | nindent 6 }}
    spec:
      serviceAccountName: towpath-coordinator
      automountServiceAccountToken: false
      {{- include "towpath.placement" .root | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if and $values.volume.fsGroup (not (.root.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        fsGroup: {{ int64 $values.volume.fsGroup }}
        {{- end }}
{{- end }}
