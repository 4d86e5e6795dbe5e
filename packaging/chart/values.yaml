# docs/kubernetes.md says how to install this chart.

image:
  # Build the Dockerfile, and push it to a registry of your own.
  repository: exeat
  # A tag, or a digest as sha256:…. By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The policy's text, without [server] and [fleet]: --set-file policy=exeat.toml
# Its relative paths start in the data volume. Running gateways load a change by themselves.
policy: ""

# The policy's [server], as in {rate: 500/s, trusted_proxies: [10.8.0.0/24]}.
# The chart sets listen, metrics and tls, and adds the names of its Service and Ingress to hosts.
server: {}

# A Secret of type kubernetes.io/tls. Without it, or server.plain_http, there is no Service for MCP,
# and only `kubectl port-forward` reaches the gateway.
tlsSecret: ""

# Where the gateway listens within its pod. In an IPv6 cluster, "[::]".
bindAddress: 0.0.0.0

# More than one needs fleet.urlSecret.
replicas: 1

fleet:
  # A Secret whose key `url` is the address of the fleet's PostgreSQL database.
  urlSecret: ""
  # The rest of the policy's [fleet], as in {grace: 1m}.
  settings: {}

# A Secret whose key `tokens.key` is 64 random hex digits. A fleet needs one from the start if
# people connect accounts or sign in to approve. A lone gateway makes its own.
tokensKeySecret: ""

# Secrets to mount. The policy reads one as ${file:/run/secrets/exeat/SECRET/KEY}, and so follows its changes.
secretFiles: []
# Secrets whose keys become variables, for the policy's ${NAME}. A change takes a restart.
secretEnv: []
env: []

# Each gateway gets both volumes, which outlast the release. Kubernetes lets no upgrade change this
# table: to grow a volume, edit its claim.
volumes:
  # The ledger, its signing key, agents' keys and pins. Back this one up.
  data:
    size: 20Gi
    storageClass: ""
  # The guard, which notices a restore of the other volume, and children's homes. Never restore it.
  state:
    size: 2Gi
    storageClass: ""

# For what sources need, such as documents or a SQLite file.
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  port: 8750
  annotations: {}

ingress:
  # Setting it makes an Ingress, and the default of server.public_url.
  host: ""
  className: ""
  # The Ingress's certificate. Without one, its controller must have its own.
  tlsSecret: ""
  # If the gateway has TLS too, some controllers must be told so here.
  annotations: {}

# Runs `exeat-audit forward` beside each gateway, on that gateway's ledger.
forward:
  # Its --to, as in splunk+https://splunk.example.com:8088
  to: ""
  # A Secret whose key `token` is the receiver's token. No other Secret is mounted, so put a
  # private authority in it too, for --ca=/run/secrets/forward/KEY.
  tokenSecret: ""
  # Its other flags, as in [--details].
  args: []

networkPolicy:
  enabled: false
  # Who may reach MCP, and who the metrics, each as a NetworkPolicy's `from`. Empty means nobody.
  clients: []
  scrapers: []

monitoring:
  # These two need the Prometheus Operator. The alerts cover every gateway that Prometheus scrapes.
  podMonitor: false
  alerts: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # Where a pager opens the runbook. By default /runbook under server.public_url, or else on the
  # alert's own gateway, by its name within the cluster.
  runbookUrl: ""
  # A ConfigMap for Grafana's sidecar.
  dashboards: false
  dashboardLabels:
    grafana_dashboard: "1"

# While this is set, no pod is replaced, and one that you delete comes back with no gateway running
# in it. That is for commands such as `exeat ledger succeed` and `exeat fleet leave`.
maintenance: false

# How long a stopping gateway serves on, while load balancers learn that it is leaving.
shutdownDelaySeconds: 5

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 1Gi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

serviceAccount:
  # Such as the role with which the archive reaches its bucket.
  annotations: {}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
