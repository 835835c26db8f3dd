apiVersion: towpath/v1
kind: Pipeline
metadata: {name: shop}
spec:
  source:
    repo: https://git.example.com/acme/environments.git
    path: shop/${{ environment }}
  images:
    web: {match: acme/shop-web}
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: shop-dev}]
    - name: qa
      targets: [{cluster: lab, namespace: shop-qa}]
    - name: prod
      targets:
        - {cluster: us, namespace: shop}
        - {cluster: eu, namespace: shop}
