{{- if .Values.agent.enabled }}
# Bound to nobody. Its holder may read the agents' measurements with `numafit audit`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "numafit.namespaced" (list . "audit") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
