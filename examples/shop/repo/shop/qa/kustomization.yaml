resources: [../base]
configMapGenerator:
  - name: settings
    literals: [LOG_LEVEL=info]
