resources: [../base]
configMapGenerator:
  - name: settings
    literals: [LOG_LEVEL=warning]
replicas:
  - {name: web, count: 3}
