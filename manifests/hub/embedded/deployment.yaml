apiVersion: apps/v1
kind: Deployment
metadata:
  name: towpath-hub
  labels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: hub}
spec:
  replicas: 1
  # Only one node can have the volume.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: hub}
    spec:
      serviceAccountName: towpath-coordinator
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        # A new volume is root's alone. On OpenShift remove this line, as it chooses the group itself.
        fsGroup: 65532
      containers:
        - name: coordinator
          image: towpath
          args: [coordinator]
          env:
            - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
            - {name: TOWPATH_MONITORING_PORT, value: "8081"}
            - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
          ports:
            - {name: monitoring, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: monitoring}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitoring}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: coordinator, mountPath: /etc/towpath, readOnly: true}
            - {name: bus, mountPath: /var/lib/towpath}
        - name: web
          image: towpath
          args: [serve]
          env:
            - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
            - {name: TOWPATH_SERVE_PORT, value: "8080"}
            - {name: TOWPATH_SERVE_ADDRESS, value: "::"}
            - {name: TOWPATH_MONITORING_PORT, value: "8082"}
            - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: web-monitoring, containerPort: 8082}
          startupProbe:
            httpGet: {path: /healthz, port: web-monitoring}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: web-monitoring}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: web-monitoring}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: web, mountPath: /etc/towpath, readOnly: true}
            - {name: bus, mountPath: /var/lib/towpath}
            - {name: web-tmp, mountPath: /tmp}
      volumes:
        - name: coordinator
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: towpath-coordinator}
              - secret: {name: towpath-coordinator}
        - name: web
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: towpath-web}
              - secret: {name: towpath-web}
        - name: bus
          persistentVolumeClaim: {claimName: towpath-hub}
        - name: web-tmp
          emptyDir: {}
