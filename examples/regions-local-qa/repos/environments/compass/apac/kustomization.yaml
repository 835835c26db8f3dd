resources: [../base]
patches:
  - target: {kind: Deployment, name: web}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/env/0/value, value: ja-JP}
