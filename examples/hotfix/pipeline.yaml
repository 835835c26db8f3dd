apiVersion: towpath/v1
kind: Pipeline
metadata: {name: kiosk}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: kiosk
  environments:
    - name: dev
      start: [{refs: [main]}]
      targets: [{cluster: lab, namespace: kiosk-dev}]
    - name: qa
      start: [{refs: [main], when: manual}]
      targets: [{cluster: lab, namespace: kiosk-qa}]
    - name: hotfix-qa
      after: []
      start: [{refs: ["hotfix/*"]}]
      targets: [{cluster: lab, namespace: kiosk-hotfix}]
    - name: prod
      after: [qa]
      start:
        - {refs: [main]}
        - {refs: ["hotfix/*"], after: [hotfix-qa]}
      approval: {by: [kiosk-managers]}
      targets: [{cluster: us, namespace: kiosk}]
