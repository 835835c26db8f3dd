apiVersion: towpath/v1
kind: Pipeline
metadata: {name: ledger}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: ledger
  environments:
    - name: prod
      targets:
        - {cluster: us, namespace: ledger}
        - {cluster: eu, namespace: ledger}
        - {cluster: ap, namespace: ledger}
      rollout:
        waves: [2]                      # us and eu, then the rest
        onFailure: rollback
      steps:
        - use: deploy
        - use: job
          name: check                   # each region has its own suite, built with the release
          with:
            image: registry.example.com/ledger/check-${{ cluster }}:${{ version }}
