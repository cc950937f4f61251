{{- if include "numafit.hasWebhook" . }}
{{- $schedulers := concat (list "" "default-scheduler") (.Values.webhook.requirePlugin | ternary .Values.scheduler.names list) }}
{{- if and .Values.tls.secretName (.Values.tls.certManager).enabled }}
{{- fail "tls.secretName and tls.certManager.enabled both say where the certificates come from; set one of them" }}
{{- end }}
{{- if and .Values.tls.secretName (not .Values.tls.caBundle) (not .Values.webhook.annotations) }}
{{- fail "the API server would not trust tls.secretName, and the webhook would fail open; set tls.caBundle, or webhook.annotations for a controller that injects it" }}
{{- end }}
{{- $authority := .Values.tls.caBundle | b64enc }}
{{- $annotations := deepCopy (.Values.webhook.annotations | default dict) }}
{{- if (.Values.tls.certManager).enabled }}
{{- if not $authority }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/numafit-tls" .Release.Namespace) }}
{{- end }}
{{- else if not .Values.tls.secretName }}
{{- /* Certificates are made here, in one template, since each call of genCA gives another authority. */}}
{{- $names := include "numafit.serverNames" . | fromJsonArray }}
{{- $subjects := concat $names (.Values.tls.extraIPs | default list) | join "," }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "numafit-tls" }}
{{- $server := $stored.data }}
{{- $client := (lookup "v1" "Secret" .Release.Namespace "numafit-extender-client").data }}
{{- if not (and $client (eq $subjects (dig "metadata" "annotations" "numafit.io/subjects" "" $stored))) }}
{{- $ca := genCA "numafit" 3650 }}
{{- $serving := genSignedCert "numafit-scheduler" (.Values.tls.extraIPs | default list) $names 3650 $ca }}
{{- $calling := genSignedCert "system:kube-scheduler" nil nil 3650 $ca }}
{{- $server = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $serving.Cert) "tls.key" (b64enc $serving.Key) }}
{{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $calling.Cert) "tls.key" (b64enc $calling.Key) }}
{{- end }}
{{- $authority = get $server "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "numafit.namespaced" (list . "tls") | nindent 2 }}
  annotations: {numafit.io/subjects: {{ quote $subjects }}}
type: kubernetes.io/tls
data: {{ toJson $server }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "numafit.namespaced" (list . "extender-client") | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $client }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "numafit.namespaced" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "numafit.selector" "scheduler" | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "numafit.metadata" "webhook" | nindent 2 }}
  annotations: {{ toJson $annotations }}
webhooks:
- name: pods.numafit.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded  # a later webhook may add the annotation
  timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
  clientConfig:
    {{- with $authority }}
    caBundle: {{ . }}
    {{- end }}
    {{- if .Values.webhook.url }}
    url: {{ quote .Values.webhook.url }}
    {{- else }}
    service: {name: numafit-webhook, namespace: {{ quote .Release.Namespace }}, path: /mutate}
    {{- end }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  namespaceSelector:
    {{- with (.Values.webhook.namespaceSelector).matchLabels }}
    matchLabels: {{ toJson . }}
    {{- end }}
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote .Release.Namespace }}]}
    {{- range (.Values.webhook.namespaceSelector).matchExpressions }}
    - {{ toJson . }}
    {{- end }}
  matchConditions:
  - name: not-for-another-scheduler-or-a-node
    expression: >-
      object.spec.?schedulerName.orValue('') in {{ toJson $schedulers }} && object.spec.?nodeName.orValue('') == ''
  - name: asks-for-alignment
    expression: >-
      object.metadata.?labels[?'koordinator.sh/qosClass'].orValue('') in ['LSE', 'LSR'] ||
      object.metadata.?annotations.orValue({}).exists(key, key.startsWith('numafit.io/') || key in [
      'cpuset-scheduler', 'volcano.sh/numa-topology-policy', 'scheduling.alibabacloud.com/numa-topology-spec',
      'scheduling.koordinator.sh/numa-topology-spec', 'scheduling.koordinator.sh/resource-spec'])
{{- end }}
