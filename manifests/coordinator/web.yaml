apiVersion: v1
kind: ServiceAccount
metadata:
  name: towpath-web
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towpath-web
  labels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
    spec:
      serviceAccountName: towpath-web
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No user or group is named, so that OpenShift can choose them.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
      containers:
        - name: web
          image: towpath
          args: [serve]
          env:
            - {name: TOWPATH_CONFIG, value: /etc/towpath/towpath.yaml}
            - {name: TOWPATH_SERVE_PORT, value: "8080"}
            - {name: TOWPATH_SERVE_ADDRESS, value: "::"}
            - {name: TOWPATH_MONITORING_PORT, value: "8081"}
            - {name: TOWPATH_MONITORING_ADDRESS, value: "::"}
          ports:
            - {name: http, containerPort: 8080}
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
            - {name: settings, mountPath: /etc/towpath, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: towpath-web}
              - secret: {name: towpath-web}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towpath-web
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
