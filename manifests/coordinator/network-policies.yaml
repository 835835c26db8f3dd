# Nothing may connect to either, and they may call DNS and the brokers. A node's probes pass all the same.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towpath
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [towpath]}
      - {key: app.kubernetes.io/component, operator: In, values: [coordinator, web]}
  policyTypes: [Ingress, Egress]
  egress:
    # OpenShift's DNS listens on 5353. The overlay adds the ports of your brokers.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 5353, protocol: UDP}, {port: 5353}]
---
# The web server also takes requests, fetches the keys of OIDC issuers, and sends notifications.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towpath-web
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: towpath, app.kubernetes.io/component: web}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080}]
  egress:
    - ports: [{port: 443}]
