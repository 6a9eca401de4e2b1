{{- if .Values.postgresql.enabled }}
{{- $postgresql := list $ "postgresql" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- /* Short, since a StatefulSet's name becomes part of a label. */}}
  name: {{ include "warmfront.name" . }}-db
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "warmfront.labels" $postgresql | nindent 4 }}
spec:
  serviceName: {{ include "warmfront.name" . }}-postgresql
  replicas: 1
  selector:
    matchLabels:
      {{- include "warmfront.selector" $postgresql | nindent 6 }}
  template:
    {{- include "warmfront.pod" $postgresql | nindent 4 }}
        - {name: socket, emptyDir: {}}
      containers:
        - name: postgresql
          image: {{ quote .Values.postgresql.image }}
          env:
            - {name: POSTGRES_USER, value: warmfront}
            - {name: POSTGRES_DB, value: warmfront}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "warmfront.authSecret" . | quote }}, key: database-password}
            {{- /* PostgreSQL must own its folder, and the volume's top one is root's. */}}
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports:
            - {name: postgresql, containerPort: 5432}
          {{- /* No liveness probe, which would cut a long recovery short. */}}
          readinessProbe:
            exec:
              command: [pg_isready, -h, 127.0.0.1, -p, "5432", -U, warmfront]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          {{- include "warmfront.container" .Values.postgresql | nindent 10 }}
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
  {{- include "warmfront.volumeClaim" .Values.postgresql | nindent 2 }}
---
{{ include "warmfront.service" (list $ "postgresql" "postgresql" 5432) }}
{{- end }}
