{{- if .Values.admissionPolicies.enabled }}
{{- $foreign := .Values.admissionPolicies.foreignResults }}
{{- $keys := list "numafit.io/placement" }}
{{- if $foreign.enabled }}
{{- $keys = concat $keys (list "cpuset" "scheduling.koordinator.sh/resource-status") }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "numafit.metadata" "placement" | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    # A Binding's annotations are copied to its pod, and a status update may change annotations too.
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
  - name: not-the-scheduler
    expression: request.userInfo.username != '{{ include "numafit.user" (list . "scheduler") }}'
  variables:
  - name: after
    expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
  - name: before
    expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  - name: changed
    expression: >-
      {{ toJson $keys }}.filter(key, variables.after[?key].orValue('') != variables.before[?key].orValue(''))
  validations:
  - expression: "!('numafit.io/placement' in variables.changed)"
    reason: Forbidden
    messageExpression: >-
      'only the numafit scheduler may set or change the annotation numafit.io/placement; ' + (oldObject == null
      ? 'if this was copied from a running pod, remove the annotation' : 'leave it as it is, or recreate the pod')
  {{- if $foreign.enabled }}
  # Other programs use the bare key cpuset too. It can be ACK's only where it holds a JSON object.
  - expression: >-
      request.userInfo.username in {{ $foreign.writers | default list | toJson }} || (
      !('scheduling.koordinator.sh/resource-status' in variables.changed) &&
      !('cpuset' in variables.changed && [variables.after, variables.before].exists(annotations,
      annotations[?'cpuset'].orValue('').contains('{'))))
    reason: Forbidden
    message: >-
      only a scheduler may set or change the annotations cpuset and scheduling.koordinator.sh/resource-status, which
      say what CPUs a pod holds; remove them from a copied manifest, or list this user in the numafit chart's
      admissionPolicies.foreignResults.writers
  {{- end }}
---
{{ include "numafit.policyBinding" "placement" }}
{{- end }}
