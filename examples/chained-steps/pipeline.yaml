apiVersion: towpath/v1
kind: Pipeline
metadata: {name: depot}
spec:
  source:
    repo: https://git.example.com/acme/charts.git
    path: web
    valuesFiles: &settings
      - {source: settings, path: "${{ environment }}.yaml"}
  sources:
    cache:
      repo: https://git.example.com/acme/charts.git
      path: cache
      valuesFiles: *settings
    settings:
      repo: https://git.example.com/acme/settings.git
  environments:
    - name: staging
      targets: [{cluster: lab, namespace: depot}]
      steps: &steps
        - {use: deploy, name: cache, sources: [cache]}
        - {use: deploy, name: web}
        - use: job
          name: check
          with:
            image: registry.example.com/depot/check:1
            env:
              CHARTS: ${{ sources.default.commit }}
              SETTINGS: ${{ sources.settings.commit }}
    - name: prod
      start: manual
      targets: [{cluster: us, namespace: depot}]
      steps: *steps
