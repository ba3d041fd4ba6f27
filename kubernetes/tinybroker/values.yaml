# docs/kubernetes.md explains these. The image must be of the same version as the chart.
image:
  repository: tinybroker
  tag: latest  # quote one that YAML would change, such as "1.0"
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Three or more, or fewer for a pause. Unless set: as many as there are now, and at first three.
replicaCount: null

# The time that a surplus pod has for its drain.
terminationGracePeriodSeconds: 600

# The broker's settings, by Kafka's names, such as `log.retention.hours: 72`.
settings: {}

# Each is {name, partitions, replicationFactor, config}. Only the name is needed.
topics: []

tls:
  # A Secret with tls.crt, tls.key and, unless the system trusts the issuer, ca.crt.
  secretName: ""
  # Whether clients must show a certificate: none, requested or required.
  clientAuth: none

users:
  # A Secret whose keys are users' names, and whose values are their passwords.
  secretName: ""
  # The super user among them. The nodes, and commands in their pods, log in with it.
  admin: admin

# For clients outside Kubernetes: a Service to start from, and one for each pod.
external:
  enabled: false
  type: NodePort  # or LoadBalancer
  # So many pods get a Service now, so that `kubectl scale` can grow into them.
  maxReplicas: 6
  # The name that clients are told, where {id} is the pod's number.
  # By default it is the address of the pod's host, or of its load balancer.
  host: ""
  # The node port to start from. The pods get those after it. With 0, Kubernetes picks them.
  firstNodePort: 0
  annotations: {}

metrics:
  enabled: false
  # For the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}

log:
  level: info
  format: text

persistence:
  size: 10Gi
  storageClass: ""

# A node uses one core at most. Under a CPU limit it can be paused long enough to be fenced.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# Each is preferred, required or off.
spread:
  hosts: preferred
  zones: preferred

# The label of a pod's host that becomes its broker.rack, such as topology.kubernetes.io/zone.
# Reading it takes a ClusterRole.
rackLabel: ""

service:
  annotations: {}
clusterDomain: cluster.local

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
