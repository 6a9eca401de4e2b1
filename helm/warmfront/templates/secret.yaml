{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "warmfront.authSecret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "warmfront.metadata" (list $ "auth") | nindent 2 }}
data:
  {{- range $key, $prefix := dict "redis-password" "" "database-password" "" "flower-auth" "admin:" "dashboard-token" "" }}
  {{ $key }}: {{ get $kept $key | default (print $prefix (randAlphaNum 32) | b64enc) | quote }}
  {{- end }}
{{- end }}
