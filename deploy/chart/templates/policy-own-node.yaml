{{- if .Values.admissionPolicies.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "numafit.metadata" "own-node" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [numafit.io, topology.node.k8s.io, coordination.k8s.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [nodetopologies, noderesourcetopologies, leases]
  matchConditions:
  - name: an-agent
    expression: request.userInfo.username == '{{ include "numafit.user" (list . "agent") }}'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  - name: lease
    expression: request.resource.resource == 'leases'
  validations:
  - expression: variables.node != ''
    reason: Forbidden
    message: this token names no node; a numafit agent must use the token of its own pod
  - expression: variables.lease || object.metadata.name == variables.node
    reason: Forbidden
    messageExpression: "'the numafit agent of ' + variables.node + ' may write only the report of that node'"
  # A node's name that leaves no room for the prefix is replaced by its hash.
  - expression: >-
      !variables.lease || (
      [object, oldObject].all(each, each == null || each.?spec.?holderIdentity.orValue('') == variables.node) &&
      (object.metadata.name == 'numafit-agent-' + variables.node ||
      (size(variables.node) > 239 && object.metadata.name.matches('^numafit-agent-[0-9a-f]{64}$'))))
    reason: Forbidden
    messageExpression: "'the numafit agent of ' + variables.node + ' may write only the Lease of that node'"
---
{{ include "numafit.policyBinding" "own-node" }}
{{- end }}
