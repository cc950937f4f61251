{{- if and .Values.admissionPolicies.enabled .Values.agent.enabled (dig "uninstall" true .Values.admissionPolicies) }}
# Helm creates this before it deletes anything, and the policy below denies it while a report shows a pin.
# Unlike a Job, that needs no pod to start, and its message reaches the terminal.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "numafit.namespaced" (list . "uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "numafit.metadata" "uninstall" | nindent 2 }}
spec:
  failurePolicy: Ignore  # as when the CRD has been deleted first
  paramKind: {apiVersion: numafit.io/v1alpha1, kind: NodeTopology}
  matchConstraints:
    objectSelector:
      matchLabels:
        {{- include "numafit.selector" "uninstall" | nindent 8 }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
  variables:
  # `helm template | kubectl apply` creates hooks along with everything else.
  - name: installing
    expression: request.?options.?fieldManager.orValue('').startsWith('kubectl')
  - name: enforcing
    expression: >-
      params.?status.?agent.?enforcement.orValue('') != '' &&
      !params.status.agent.?halted.orValue('').startsWith('released')
  - name: pinned
    expression: >-
      params.status.?pods.orValue({}).exists(uid,
      [params.status.pods[uid].?containers.orValue({}), params.status.pods[uid].?initContainers.orValue({})].exists(
      containers, containers.exists(name, containers[name].?cpus.orValue('') != '')))
  validations:
  - expression: variables.installing || !variables.enforcing || !variables.pinned
    reason: Forbidden
    messageExpression: >-
      'node ' + params.metadata.name + ' has pinned pods, and removing the agent would leave them so; ' +
      'run `numafit release` first, or uninstall with --no-hooks to keep the pins'
---
{{ include "numafit.policyBinding" "uninstall" }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
