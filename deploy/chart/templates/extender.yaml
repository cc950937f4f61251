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
{{- end }}
