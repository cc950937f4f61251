{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "numafit.namespaced" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "numafit.selector" "agent" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}  # two agents on one node would fight
  template:
    metadata:
      labels:
        {{- include "numafit.selector" "agent" | nindent 8 }}
    spec:
      {{- include "numafit.pod" (list . "agent") | nindent 6 }}
      hostNetwork: {{ $agent.hostNetwork }}
      securityContext:
        runAsUser: 0  # owns the cgroups and the sockets
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: {{ quote $agent.seLinuxType }}}
      containers:
      - {{ include "numafit.container" (list . "agent") | indent 8 | trim }}
        args:
        - agent
        - --namespace={{ .Release.Namespace }}
        - --listen=:9721
        - --log-level={{ .Values.logLevel }}
        - --cgroup-root=/host/cgroup
        {{- if $agent.publishNrt }}
        - --publish-nrt
        {{- end }}
        {{- if $agent.kubeletInsecureTLS }}
        - --kubelet-insecure-tls
        {{- end }}
        {{- range $agent.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        {{- range $agent.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 9721}
        volumeMounts:
        - {name: cgroups, mountPath: /host/cgroup}
        # Without propagation, this mount would keep other pods' volumes busy after the node has unmounted them.
        - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
        - {name: nothing, mountPath: /var/lib/kubelet/pods, readOnly: true}  # hides other pods' secrets
        - {name: nri, mountPath: /run/nri, readOnly: true}
        - {name: state, mountPath: /var/lib/numafit}
      volumes:
      - {name: cgroups, hostPath: {path: {{ quote $agent.paths.cgroups }}, type: Directory}}
      - {name: kubelet, hostPath: {path: {{ quote $agent.paths.kubelet }}, type: Directory}}
      - {name: nothing, emptyDir: {}}
      - {name: nri, hostPath: {path: {{ quote $agent.paths.nri }}, type: DirectoryOrCreate}}
      - {name: state, hostPath: {path: {{ quote $agent.paths.state }}, type: DirectoryOrCreate}}
{{- end }}
