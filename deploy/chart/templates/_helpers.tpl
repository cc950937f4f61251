{{/* A cluster has one installation, so names do not depend on the release. These two take the component. */}}
{{- define "numafit.selector" -}}
app.kubernetes.io/name: numafit
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "numafit.metadata" -}}
name: numafit-{{ . }}
labels:
  {{- include "numafit.selector" . | nindent 2 }}
{{- end }}

{{- define "numafit.hasWebhook" -}}
{{ if or .Values.webhook.enabled .Values.extender.enabled }}true{{ end }}
{{- end }}

{{- define "numafit.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* The names in the serving certificate, as a JSON list. */}}
{{- define "numafit.serverNames" -}}
{{- $names := .Values.tls.extraNames | default list }}
{{- range list "webhook" "extender" }}
{{- $names = append $names (printf "numafit-%s.%s.svc" . $.Release.Namespace) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The rest take the root context and the component: (list . "agent"). */}}
{{- define "numafit.namespaced" -}}
{{ include "numafit.metadata" (last .) }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "numafit.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:numafit-{{ last . }}
{{- end }}

{{- define "numafit.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
labels: {{ merge (include "numafit.selector" (last .) | fromYaml) ($values.podLabels | default dict) | toJson }}
{{- with $values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "numafit.pod" -}}
{{- $values := get (first .).Values (last .) -}}
serviceAccountName: numafit-{{ last . }}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toJson }}
tolerations: {{ toJson $values.tolerations }}
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
enableServiceLinks: false
{{- end }}

{{- define "numafit.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ include "numafit.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{ toJson (get $root.Values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 10
  failureThreshold: 100
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 10
{{- end }}

{{- define "numafit.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "numafit.namespaced" . | nindent 2 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- eq $kind "Role" | ternary (include "numafit.namespaced" $) (include "numafit.metadata" (last $)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: numafit-{{ last $ }}}
subjects:
- {kind: ServiceAccount, name: numafit-{{ last $ }}, namespace: {{ (first $).Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "numafit.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "numafit.metadata" . | nindent 2 }}
spec:
  policyName: numafit-{{ . }}
  validationActions: [Deny]
{{- end }}
