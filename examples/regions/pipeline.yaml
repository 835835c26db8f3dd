apiVersion: towpath/v1
kind: Pipeline
metadata: {name: atlas}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: atlas                         # a chart; values.<environment>.yaml is read by convention
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: atlas-dev}]
    - name: qa
      targets: [{cluster: lab, namespace: atlas-qa}]
    - name: prod-na
      targets:
        - {clusters: {region: na}, namespace: atlas-us}
        - {clusters: {region: na}, namespace: atlas-ca, values: {locale: fr-CA}}
    - name: prod-apac
      start: manual
      targets: [{clusters: {region: apac}, namespace: atlas}]
