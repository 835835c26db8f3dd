# The platform team keeps this in a ConfigMap.
apiVersion: towpath/v1
kind: EnvironmentSet
metadata: {name: market}
spec:
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: market}]
      values: {logLevel: debug}
    - name: prod
      targets:
        - {cluster: us, namespace: market}
        # - {cluster: eu, namespace: market}
      values: {logLevel: warning}
