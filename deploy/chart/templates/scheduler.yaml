{{- $scheduler := .Values.scheduler }}
{{- $webhook := include "numafit.hasWebhook" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "numafit.namespaced" (list . "scheduler") | nindent 2 }}
spec:
  replicas: {{ $scheduler.replicas }}
  selector:
    matchLabels:
      {{- include "numafit.selector" "scheduler" | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      {{- include "numafit.podMetadata" (list . "scheduler") | nindent 6 }}
    spec:
      {{- include "numafit.pod" (list . "scheduler") | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:  # so that a cluster of one node works too
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "numafit.selector" "scheduler" | nindent 18 }}
      containers:
      - {{ include "numafit.container" (list . "scheduler") | indent 8 | trim }}
        args:
        - scheduler
        - --namespace={{ .Release.Namespace }}
        - --listen=:9720
        - --log-level={{ .Values.logLevel }}
        {{- range $scheduler.names }}
        - --scheduler-name={{ . }}
        {{- end }}
        {{- if $scheduler.config }}
        - --config=/etc/numafit/config/scheduler.yaml
        {{- end }}
        {{- if $webhook }}
        - --tls-dir=/etc/numafit/tls
        - --webhook-listen=:9722
        {{- if .Values.webhook.requirePlugin }}
        - --webhook-require-plugin
        {{- end }}
        {{- end }}
        {{- if .Values.extender.enabled }}
        - --extender-listen=:9723
        - --extender-endpoints=numafit-extender
        {{- end }}
        {{- range $scheduler.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
        {{- range $scheduler.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 9720}
        {{- if $webhook }}
        - {name: webhook, containerPort: 9722}
        {{- end }}
        {{- if .Values.extender.enabled }}
        - {name: extender, containerPort: 9723}
        {{- end }}
        {{- if $webhook }}
        lifecycle:
          preStop: {sleep: {seconds: 5}}  # until the webhook's Service has let go, or pods would slip by
        {{- end }}
        volumeMounts:
        - {name: config, mountPath: /etc/numafit/config, readOnly: true}
        {{- if $webhook }}
        - {name: tls, mountPath: /etc/numafit/tls, readOnly: true}
        {{- end }}
      volumes:
      - {name: config, configMap: {name: numafit-scheduler}}
      {{- if $webhook }}
      - {name: tls, secret: {secretName: {{ .Values.tls.secretName | default "numafit-tls" | quote }}}}
      {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "numafit.namespaced" (list . "scheduler") | nindent 2 }}
data:
  scheduler.yaml: {{ if kindIs "map" $scheduler.config }}{{ toYaml $scheduler.config | quote }}{{ else }}{{ $scheduler.config | default "" | quote }}{{ end }}
{{- if gt (int $scheduler.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "numafit.namespaced" (list . "scheduler") | nindent 2 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "numafit.selector" "scheduler" | nindent 6 }}
{{- end }}
