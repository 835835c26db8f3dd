apiVersion: towpath/v1
kind: Pipeline
metadata: {name: clinic-api}
spec:
  source:
    repo: https://git.example.com/acme/clinic-api.git
    path: openshift                     # the Template and its .env files, as Tailor reads them
  images:
    api: {match: "clinic-*/api"}        # the Template names it after each namespace
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: clinic-dev}]
    - name: test
      targets: [{cluster: lab, namespace: clinic-test}]
    - name: prod
      start: manual
      targets: [{cluster: eu, namespace: clinic-prod}]
