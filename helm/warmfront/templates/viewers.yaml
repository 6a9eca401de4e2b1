{{- $viewers := dict
  "flower" (dict "port" 5555 "health" "/healthcheck" "variable" "WARMFRONT_FLOWER_AUTH" "key" "flower-auth")
  "dashboard" (dict "port" 8484 "health" "/healthz" "variable" "WARMFRONT_DASHBOARD_TOKEN" "key" "dashboard-token")
}}
{{- range $name, $viewer := $viewers }}
{{- $own := get $.Values $name }}
{{- if $own.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmfront.metadata" (list $ $name) | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "warmfront.selector" (list $ $name) | nindent 6 }}
  template:
    {{- include "warmfront.pod" (list $ $name) | nindent 4 }}
      containers:
        - name: {{ $name }}
          {{- include "warmfront.image" $ | nindent 10 }}
          command: [warmfront, {{ $name }}, --host, 0.0.0.0, --port, {{ quote $viewer.port }}]
          env:
            {{- include "warmfront.env" $ | nindent 12 }}
            - name: {{ $viewer.variable }}
              valueFrom:
                secretKeyRef: {name: {{ include "warmfront.authSecret" $ | quote }}, key: {{ $viewer.key }}}
          ports:
            - {name: http, containerPort: {{ $viewer.port }}}
          {{- include "warmfront.lifeProbes" $viewer.health | nindent 10 }}
          {{- include "warmfront.container" $own | nindent 10 }}
---
{{ include "warmfront.service" (list $ $name "http" $viewer.port) }}
{{- end }}
{{- end }}
