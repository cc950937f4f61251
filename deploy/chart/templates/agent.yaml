{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- /* Folders that the mount of the kubelet's own does not bring along, by the flag that names them. */}}
{{- $elsewhere := dict }}
{{- $devicePlugins := $agent.paths.devicePlugins | default "/var/lib/kubelet/device-plugins" | clean }}
{{- if ne $devicePlugins (printf "%s/device-plugins" $agent.paths.kubelet | clean) }}
{{- $_ := set $elsewhere "device-plugin-dir" $devicePlugins }}
{{- end }}
{{- with $agent.paths.kubeletCerts }}
{{- $_ := set $elsewhere "kubelet-cert-dir" . }}
{{- end }}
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
      {{- include "numafit.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      {{- include "numafit.pod" (list . "agent") | nindent 6 }}
      hostNetwork: {{ $agent.hostNetwork }}
      {{- if $agent.hostPID }}
      hostPID: true
      {{- end }}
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
        {{- range $flag, $_ := $elsewhere }}
        - --{{ $flag }}=/host/{{ $flag }}
        {{- end }}
        {{- if $agent.strictReservation }}
        - --strict-reservation
        {{- end }}
        {{- if $agent.steerInterrupts }}
        - --irq-dir=/host/irq
        {{- end }}
        {{- with $agent.nvidiaTopology }}
        - {{ printf "--nvidia-topo=/host/nvidia-topo/%s" (base .) | quote }}
        {{- end }}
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
        # The checkpoints lie at the top of this folder and are replaced by rename, so they cannot be mounted alone.
        # Without propagation, this mount would keep other pods' volumes busy after the node has unmounted them.
        - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
        # Hidden: pods' volumes, staged CSI volumes and drivers' sockets. readOnly would not reach such mounts.
        {{- range concat (list "pods" "plugins" "plugins_registry") ($agent.alsoHide | default list) | uniq }}
        - {name: nothing, mountPath: {{ printf "/var/lib/kubelet/%s" . | quote }}, readOnly: true}
        {{- end }}
        {{- range $flag, $_ := $elsewhere }}
        - {name: {{ $flag }}, mountPath: /host/{{ $flag }}, readOnly: true}
        {{- end }}
        {{- if $agent.nvidiaTopology }}
        - {name: nvidia-topo, mountPath: /host/nvidia-topo, readOnly: true}
        {{- end }}
        {{- if $agent.steerInterrupts }}
        - {name: irq, mountPath: /host/irq}
        {{- end }}
        - {name: nri, mountPath: /run/nri, readOnly: true}
        - {name: state, mountPath: /var/lib/numafit}
      volumes:
      - {name: cgroups, hostPath: {path: {{ quote $agent.paths.cgroups }}, type: Directory}}
      - {name: kubelet, hostPath: {path: {{ quote $agent.paths.kubelet }}, type: Directory}}
      - {name: nothing, emptyDir: {}}
      {{- range $flag, $path := $elsewhere }}
      - {name: {{ $flag }}, hostPath: {path: {{ quote $path }}, type: Directory}}
      {{- end }}
      {{- with $agent.nvidiaTopology }}
      - {name: nvidia-topo, hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}}
      {{- end }}
      {{- if $agent.steerInterrupts }}
      - {name: irq, hostPath: {path: /proc/irq, type: Directory}}
      {{- end }}
      - {name: nri, hostPath: {path: {{ quote $agent.paths.nri }}, type: DirectoryOrCreate}}
      - {name: state, hostPath: {path: {{ quote $agent.paths.state }}, type: DirectoryOrCreate}}
{{- end }}
