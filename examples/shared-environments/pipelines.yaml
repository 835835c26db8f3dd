apiVersion: towpath/v1
kind: Pipeline
metadata: {name: market-cart}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: ${{ app }}
  environmentsFrom: market
---
apiVersion: towpath/v1
kind: Pipeline
metadata: {name: market-search}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: ${{ app }}
  environmentsFrom: market
  overrides:
    prod:
      values: {logLevel: info}
