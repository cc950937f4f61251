{{ include "numafit.account" (list . "scheduler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "numafit.metadata" "scheduler" | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaimtemplates, devicetaintrules]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
- {apiGroups: [numafit.io], resources: [nodetopologies], verbs: [list, watch]}
- {apiGroups: [numafit.io], resources: [moveorders], verbs: [list, watch, create, delete]}
- {apiGroups: [numafit.io], resources: [moveorders/status], verbs: [patch]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
- {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [list, watch]}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [podgroups], verbs: [list, watch, patch]}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch, create]}
- {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "numafit.namespaced" (list . "scheduler") | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}  # which cannot be limited by name
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Values.scheduler.names | toJson | fromJsonArray | sortAlpha | first | quote }}]
  verbs: [get, update]
{{- if .Values.extender.enabled }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [numafit-extender], verbs: [get, patch]}
{{- end }}
