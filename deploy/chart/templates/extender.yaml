{{- if .Values.extender.enabled }}
# The Service has no selector. Whichever replica leads writes its own address into the EndpointSlice.
apiVersion: v1
kind: Service
metadata:
  {{- include "numafit.namespaced" (list . "extender") | nindent 2 }}
spec:
  {{- with .Values.extender.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  ipFamilyPolicy: SingleStack
  ipFamilies: [{{ .Values.extender.ipFamily }}]
  ports:
  - {name: extender, port: 443, targetPort: 9723}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  {{- include "numafit.metadata" "extender" | nindent 2 }}
    kubernetes.io/service-name: numafit-extender
    endpointslice.kubernetes.io/managed-by: numafit.io
  namespace: {{ quote .Release.Namespace }}
addressType: {{ .Values.extender.ipFamily }}
ports:
- {name: extender, port: 9723, protocol: TCP}
---
# Nothing in the cluster reads this. It is for you to merge into kube-scheduler's configuration file.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "numafit.namespaced" (list . "extender") | nindent 2 }}
{{- $name := printf "numafit-extender.%s.svc" .Release.Namespace }}
{{- $host := .Values.extender.clusterIP | default $name }}
data:
  kube-scheduler.yaml: |
    percentageOfNodesToScore: 100  # a sample might hold no node whose cells have room
    extenders:
    - urlPrefix: https://{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}
      filterVerb: filter
      prioritizeVerb: prioritize
      bindVerb: bind
      weight: {{ .Values.extender.weight }}
      nodeCacheCapable: true
      ignorable: false  # or a pod would be bound unpinned whenever numafit is away
      managedResources:
      - {name: numafit.io/extender, ignoredByScheduler: true}
      enableHTTPS: true
      tlsConfig:
        serverName: {{ $name }}
        caFile: {{ .Values.extender.certificates }}/ca.crt
        certFile: {{ .Values.extender.certificates }}/tls.crt
        keyFile: {{ .Values.extender.certificates }}/tls.key
{{- end }}
