{{- if .Values.admissionPolicies.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "numafit.metadata" "moves" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [numafit.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [moveorders, moveorders/status]
  validations:
  # With no namespace, the check is for all of them.
  - expression: authorizer.group('').resource('pods').subresource('eviction').check('create').allowed()
    reason: Forbidden
    message: only someone who may evict pods in all namespaces can order a move; ask an administrator
---
{{ include "numafit.policyBinding" "moves" }}
{{- end }}
