apiVersion: towpath/v1
kind: Pipeline
metadata: {name: beacon}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: beacon
  environments:
    - &cloud
      name: aws
      targets: [{cluster: us, namespace: beacon}]
      after: []
      start:                            # any other ref: never
        - {refs: [main, "release/*", "tags/*"], when: always}
        - {refs: ["contrib/*"], when: manual, trust: [beacon-committers]}
      rollout: {onNewer: queue}         # each build gets its whole turn
      steps:
        - use: deploy
        - {use: job, name: e2e, with: {image: "registry.example.com/beacon/e2e:1"}}
    - <<: *cloud
      name: azure
      targets: [{cluster: eu, namespace: beacon}]
    - <<: *cloud
      name: gcp
      targets: [{cluster: ap, namespace: beacon}]

    - name: preview
      after: {any: [aws, azure, gcp]}   # one has passed, and none has failed or is running
      start: [{refs: [main, "release/*", "tags/*", "contrib/*"]}]
      targets: [{cluster: lab, namespace: beacon}]
