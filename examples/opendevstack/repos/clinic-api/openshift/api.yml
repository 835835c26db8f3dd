apiVersion: template.openshift.io/v1
kind: Template
labels: {app: clinic-api}
parameters:
  - {name: TAILOR_NAMESPACE, required: true}
  - {name: REPLICAS, value: "1"}
  - {name: LOG_LEVEL, required: true}
  - {name: DATABASE_HOST, required: true}
  - {name: SESSION_KEY, generate: expression, from: "[a-zA-Z0-9]{32}"}
objects:
  - apiVersion: v1
    kind: Secret
    metadata: {name: api}
    stringData:
      SESSION_KEY: ${SESSION_KEY}
  - apiVersion: v1
    kind: Service
    metadata: {name: api}
    spec:
      selector: {component: api}
      ports: [{name: http, port: 8080}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: api}
    spec:
      replicas: ${{REPLICAS}}
      selector:
        matchLabels: {component: api}
      template:
        metadata:
          labels: {component: api}
        spec:
          containers:
            - name: api
              image: ${TAILOR_NAMESPACE}/api:latest
              envFrom: [{secretRef: {name: api}}]
              env:
                - {name: LOG_LEVEL, value: "${LOG_LEVEL}"}
                - {name: DATABASE_HOST, value: "${DATABASE_HOST}"}
