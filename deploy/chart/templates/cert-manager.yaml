{{- if and (include "numafit.hasWebhook" .) (.Values.tls.certManager).enabled }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" "numafit-ca" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "numafit.namespaced" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "numafit.namespaced" (list . "ca") | nindent 2 }}
spec:
  secretName: numafit-ca
  isCA: true
  commonName: numafit
  duration: 87600h
  privateKey: {rotationPolicy: Never}  # what it has signed stays valid when it is renewed
  issuerRef: {kind: Issuer, name: numafit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "numafit.namespaced" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: numafit-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "numafit.namespaced" (list . "tls") | nindent 2 }}
spec:
  secretName: numafit-tls
  dnsNames: {{ include "numafit.serverNames" . }}
  {{- with .Values.tls.extraIPs }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ toJson $issuer }}
{{- if .Values.extender.enabled }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "numafit.namespaced" (list . "extender-client") | nindent 2 }}
spec:
  secretName: numafit-extender-client
  commonName: system:kube-scheduler
  duration: 87600h  # kube-scheduler has a copy, which a renewal does not reach
  usages: [digital signature, key encipherment, client auth]
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
