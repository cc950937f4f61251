{{- define "numafit.monitored" -}}
{{- $meta := include "numafit.namespaced" . | fromYaml -}}
{{ set $meta "labels" (merge $meta.labels ((first .).Values.monitoring.labels | default dict)) | toYaml }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
{{- range $component, $port := dict "scheduler" 9720 "agent" 9721 }}
{{- if or (ne $component "agent") $.Values.agent.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: numafit-{{ $component }}-metrics
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "numafit.selector" $component | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a pod that is not ready is the one to watch
  selector:
    {{- include "numafit.selector" $component | nindent 4 }}
  ports:
  - {name: metrics, port: {{ $port }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "numafit.monitored" (list $ $component) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "numafit.selector" $component | nindent 6 }}
  endpoints:
  - port: metrics
    honorLabels: true  # `namespace` and `pod` name the pinned pod, not the agent's
    relabelings:
    - {action: replace, targetLabel: job, replacement: numafit-{{ $component }}}
    {{- if eq $component "agent" }}
    - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "numafit.monitored" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $meta := include "numafit.monitored" (list . "dashboard") | fromYaml }}
  {{- set $meta "labels" (merge $meta.labels (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  numafit.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
