{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $clients := append $policy.clients (dict "podSelector" (dict "matchLabels" (dict "warmfront-client" .Release.Name))) }}
{{- $readers := concat $clients $policy.analysts }}
{{- if .Values.autoscaling.enabled }}
{{- $keda := dict "kubernetes.io/metadata.name" .Values.autoscaling.kedaNamespace }}
{{- $clients = append $clients (dict "namespaceSelector" (dict "matchLabels" $keda)) }}
{{- end }}
{{- range $name, $peers := dict "redis" $clients "postgresql" $readers "worker" $policy.scrapers "flower" $policy.viewers "dashboard" $policy.viewers }}
{{- $isStore := has $name (list "redis" "postgresql") }}
{{- if or (eq $name "worker") (get $.Values $name).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "warmfront.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "warmfront.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ $isStore | ternary $name "http" }}
      from:
        - podSelector:
            matchLabels:
              {{- if $isStore }}
              {{- include "warmfront.release" $ | nindent 14 }}
              {{- else }}
              {{- include "warmfront.selector" (list $ "test") | nindent 14 }}
              {{- end }}
        {{- range $peers }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
