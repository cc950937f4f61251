{{- if .Values.agent.enabled }}
{{ include "numafit.account" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "numafit.metadata" "agent" | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
{{- if or .Values.agent.grantNodesProxy (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) }}
- {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
{{- end }}
- {apiGroups: [numafit.io], resources: [nodetopologies], verbs: [get, list, watch, create, update]}
{{- if .Values.agent.publishNrt }}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, list, watch, create, update]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "numafit.namespaced" (list . "agent") | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
{{- end }}
