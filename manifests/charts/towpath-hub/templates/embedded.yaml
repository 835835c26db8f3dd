{{- if eq .Values.bus "embedded" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: towpath-hub
  namespace: {{ .Release.Namespace | quote }}
  # It holds the journal.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.volume.size }}}
---
{{ include "hub.withVolume" (dict "root" . "component" "hub" "replicas" (ternary 0 1 .Values.maintenance)) }}
      containers:
        {{- include "hub.coordinator" (dict "root" . "volume" "coordinator" "shared" true) | nindent 8 }}
        {{- include "hub.web" (dict "root" . "volume" "web" "shared" true) | nindent 8 }}
        {{- if include "hub.discovers" . }}
        {{- include "hub.discovery" (dict "root" . "volume" "discovery" "shared" true) | nindent 8 }}
        {{- end }}
      volumes:
        {{- include "hub.settingsVolume" (dict "root" . "volume" "coordinator" "part" "coordinator") | nindent 8 }}
        {{- include "hub.settingsVolume" (dict "root" . "volume" "web" "part" "web") | nindent 8 }}
        - name: bus
          persistentVolumeClaim: {claimName: towpath-hub}
        - name: web-tmp
          emptyDir: {}
        {{- if include "hub.discovers" . }}
        {{- include "hub.discoveryVolumes" (dict "root" . "volume" "discovery") | nindent 8 }}
        {{- end }}
{{- end }}
