# Required: Towpath's image, as built from its Containerfile.
image: ""
# Required: where the agent reaches the server, like https://towpath.example.com.
url: ""

# The token of `towpath invite`. Pass it with --set-file invitation=/dev/stdin. It is good once, and is not
# needed after the agent has joined. The agent makes its keys itself, in the Secret towpath-agent-keys.
invitation: ""
# Or a Secret of yours that has the token under the key `token`.
invitationSecret: ""

# Required: either the namespaces that the agent may deploy to,
namespaces: []
# or all of them, and the right to create more.
clusterWide: false
# Creates `namespaces`, which must exist otherwise. They admit no privileged pod, and outlast an uninstall.
createNamespaces: false

# More of towpath.yaml, such as agent.git.repositories and agent.registry.url. Put no secret here.
settings: {}
# A Secret of yours, which need not exist. Its files lie beside the settings, which can name them.
secret: towpath-agent
# More variables, as a container has them.
env: []

proxy:
  # For HTTPS, like http://proxy.example.com:3128.
  url: ""
  # A Secret of yours with the keys `username` and `password`, percent-encoded as in a URL.
  loginSecret: ""
  # Hosts, domains and networks to reach directly, besides the API server and the cluster's Services.
  noProxy: []

networkPolicy:
  enabled: true
  # Further ports that the agent may call. Those of `url`, `proxy.url` and agent.registry.url are open already.
  ports: []
  # Lets the pods call 169.254.169.254, as GKE's Workload Identity needs with Dataplane V2. Anywhere else,
  # that address serves the node's own credentials.
  metadataServer: false
  # Further egress rules, as a NetworkPolicy has them.
  egress: []

serviceAccount:
  # Such as the cloud identity that it stands for.
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
  limits: {memory: 2Gi}

# Added to the pods. Azure Workload ID needs the label azure.workload.identity/use: "true".
podLabels: {}
podAnnotations: {}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
