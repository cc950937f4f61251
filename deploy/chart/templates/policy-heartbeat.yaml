{{- if .Values.admissionPolicies.enabled }}
# The scheduler believes a labelled Lease in any namespace, so a tenant could pass a node's agent off as alive or dead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "numafit.metadata" "heartbeat" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {numafit.io/agent: "true"}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [leases]}
  validations:
  - expression: request.namespace == '{{ .Release.Namespace }}'
    reason: Forbidden
    message: the label numafit.io/agent is for the heartbeats of numafit's agents in {{ .Release.Namespace }}; remove it
---
{{ include "numafit.policyBinding" "heartbeat" }}
{{- end }}
