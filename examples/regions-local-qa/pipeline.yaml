apiVersion: towpath/v1
kind: Pipeline
metadata: {name: compass}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: compass/${{ values.overlay }}     # a region's qa and prod share one Kustomize overlay
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: compass-dev}]
      values: {overlay: base}

    - name: qa-na
      targets: [{cluster: us, namespace: compass-qa}]
      values: {overlay: na}
    - name: prod-na
      targets: [{cluster: us, namespace: compass}]
      values: {overlay: na}

    - name: qa-apac
      after: [dev]
      start: manual
      targets: [{cluster: ap, namespace: compass-qa}]
      values: {overlay: apac}
    - name: prod-apac
      targets: [{cluster: ap, namespace: compass}]
      values: {overlay: apac}
