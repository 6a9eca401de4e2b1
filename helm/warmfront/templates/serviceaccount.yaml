apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmfront.metadata" (list $ "pods") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
