apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
        - name: cache
          image: "registry.example.com/depot/cache:7"
          env:
            - {name: EVICTION, value: "{{ .Values.eviction }}"}
            - {name: MEMORY, value: "{{ .Values.memory }}"}
