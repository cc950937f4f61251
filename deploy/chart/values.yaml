# values.schema.json lists the same keys. A template must do without any key that is newer than 0.1.0, because
# `helm upgrade --reuse-values` takes the defaults of the installed chart. Each value's comment goes into the manual.
image:
  repository: numafit  # Where you pushed the image that `make image` built.
  tag: ""  # By default the chart's appVersion.
  digest: ""  # As sha256:..., which wins over the tag.
  pullPolicy: IfNotPresent  # For both programs.
  pullSecrets: []  # The pods' imagePullSecrets.

logLevel: info  # One of debug, info, warning and error. debug adds a line for each Binding.

scheduler:
  replicas: 2  # One leads, and the others stand by. 0 installs the agent alone, for `numafit audit`.
  # The spec.schedulerName values that it takes. The webhook sets the first. Use [volcano] in the place of Volcano's
  # scheduler, once that is stopped.
  names: [numafit]
  # A Volcano tiers file, as YAML or as text (--set-file). A change needs no restart. Empty is the built-in ranking.
  config:
  priorityClassName: system-cluster-critical  # Change it where a quota keeps this class to kube-system.
  resources:  # Of its container.
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}  # For its pods.
  tolerations:  # For its pods.
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  podLabels: {}  # More labels for its pods.
  podAnnotations: {}  # Annotations for its pods.
  extraArgs: []  # More flags for `numafit scheduler`.
  extraEnv: []  # More environment variables.

agent:
  enabled: true  # Without the agent, numafit goes by other systems' reports and pins nothing.
  # Also publish a NodeResourceTopology, with the pod fingerprint. Its CRD must be installed. Turn off
  # node-feature-discovery's topology updater first.
  publishNrt: false
  kubeletInsecureTLS: false  # Set it if `numafit doctor` says that the kubelet's certificate cannot be verified.
  # For kubelets before 1.33 under a newer API server. This right also lets its holder run commands in any container
  # of any node, so unset it once every kubelet is newer.
  grantNodesProxy: false
  # Keep the shared pool of a pin node off the reserved CPUs. Do not set strict-cpu-reservation in such a kubelet:
  # with cpuManagerPolicy none, it refuses to start with any cpuManagerPolicyOptions. The report carries this setting
  # under that option's name, so write the option in a NodeTopology to plan for it.
  strictReservation: false
  steerInterrupts: false  # Let the agent write the node's /proc/irq, for pods with numafit.io/interrupts.
  # A file on GPU nodes with the output of `nvidia-smi topo -m`, which is read again when it changes. Its whole folder
  # is mounted, so give it one of its own. A node with fewer than two NVIDIA GPUs needs no file.
  nvidiaTopology: ""
  paths:  # on the node; presets/ has them for some distributions
    cgroups: /sys/fs/cgroup  # Where the node mounts its cgroups.
    kubelet: /var/lib/kubelet  # The kubelet's --root-dir.
    devicePlugins: /var/lib/kubelet/device-plugins  # Leave it alone: this folder does not move with --root-dir.
    kubeletCerts: ""  # Its --cert-dir, if it signs its own certificate and keeps that outside --root-dir.
    nri: /run/nri  # The folder of the container runtime's NRI socket.
    state: /var/lib/numafit  # Where the agent records what it changed.
  alsoHide: []  # More folders of --root-dir to hide from the agent, such as pki. Each must exist on every node.
  hostNetwork: false  # With it, the right to read `numafit audit`'s measurements opens the node's ports too.
  hostPID: false  # Lets `numafit audit` see where the threads of unpinned pods run. The agent then sees every process.
  seLinuxType: spc_t  # A type that may write cgroups.
  priorityClassName: system-node-critical  # Change it where a quota keeps this class to kube-system.
  resources:  # Of its container.
    requests: {cpu: 20m, memory: 96Mi}
  nodeSelector: {}  # The nodes that may take pinned pods. By default every Linux node.
  tolerations:  # For its pods.
  - operator: Exists
  podLabels: {}  # More labels for its pods.
  podAnnotations: {}  # Annotations for its pods.
  extraArgs: []  # More flags for `numafit agent`.
  extraEnv: []  # More environment variables.

webhook:
  enabled: false  # Send annotated pods that name no scheduler to numafit.
  namespaceSelector: {}  # The namespaces that it sees. kube-system and numafit's own are always left out.
  requirePlugin: false  # Make every strict pod require the agent's NRI plugin, whatever its node reports.
  timeoutSeconds: 3  # With no answer by then, the pod is created unchanged.
  url: ""  # For an API server that cannot reach Services, such as https://192.0.2.7:9722/mutate.
  annotations: {}  # For its MutatingWebhookConfiguration, such as one that has an authority injected.

extender:
  enabled: false  # Leave annotated pods with kube-scheduler, which calls numafit. It turns the webhook on.
  clusterIP: ""  # kube-scheduler has no cluster DNS, so choose a free address of the Service range.
  ipFamily: IPv4  # Of that address.
  # Multiplies numafit's scores: 10 for its own choice, 8 for nodes that need as few cells, and 0 for the rest.
  weight: 10
  certificates: /etc/kubernetes/numafit  # Where kube-scheduler will find the Secret numafit-extender-client.

tls:
  # Your own Secret, which is used without a restart when renewed. It needs tls.crt and tls.key for
  # numafit-webhook.NAMESPACE.svc and numafit-extender.NAMESPACE.svc, and the ca.crt that signed kube-scheduler's
  # client certificate. By default the chart makes them.
  secretName: ""
  caBundle: ""  # With secretName, the authority that the API server is to trust, as PEM.
  certManager:
    enabled: false  # Let cert-manager make and renew the certificates.
    # Such as {kind: ClusterIssuer, name: internal}. It must put its ca.crt in the Secret. Whoever can get it to sign
    # the name system:kube-scheduler can call the extender. By default, an authority for numafit alone.
    issuerRef: {}
  extraIPs: []  # More addresses for the server's certificate.
  extraNames: []  # More DNS names for it.

admissionPolicies:
  enabled: true  # Guard the placements, the reports, the heartbeats and MoveOrders.
  # Refuse `helm uninstall` while a node has pinned pods. For this the API server keeps one more copy of the reports
  # in memory.
  uninstall: true
  foreignResults:
    enabled: true  # Also guard ACK's cpuset and Koordinator's resource-status, which count as held CPUs.
    writers:  # The users that may write those two. List any other scheduler that does.
    - system:kube-scheduler
    - system:serviceaccount:koordinator-system:koord-scheduler

monitoring:
  serviceMonitor: false  # A headless Service and a ServiceMonitor for each program. It needs the Prometheus Operator.
  prometheusRule: false  # The alerts, as a PrometheusRule. It needs the Prometheus Operator.
  dashboard: false  # The dashboard, in a ConfigMap with the label grafana_dashboard for Grafana's sidecar.
  labels: {}  # For all three, such as the one that your Prometheus selects.
