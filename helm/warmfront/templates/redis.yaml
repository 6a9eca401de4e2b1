{{- if .Values.redis.enabled }}
{{- $redis := list $ "redis" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "warmfront.metadata" $redis | nindent 2 }}
spec:
  serviceName: {{ include "warmfront.name" . }}-redis
  replicas: 1
  selector:
    matchLabels:
      {{- include "warmfront.selector" $redis | nindent 6 }}
  template:
    {{- include "warmfront.pod" $redis | nindent 4 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          args: [
            --bind, 0.0.0.0, --port, "6379", --requirepass, "$(REDISCLI_AUTH)",
            --dir, /data, --appendonly, "yes", --appendfsync, always, --save, "",
            --maxmemory, {{ quote .Values.redis.maxmemory }}, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ include "warmfront.authSecret" . | quote }}, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          {{- /* It accepts connections while it loads its data, and refuses a ping. */}}
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            exec:
              command: [redis-cli, -e, -p, "6379", ping]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          {{- include "warmfront.container" .Values.redis | nindent 10 }}
            - {name: data, mountPath: /data}
  {{- include "warmfront.volumeClaim" .Values.redis | nindent 2 }}
---
{{ include "warmfront.service" (list $ "redis" "redis" 6379) }}
{{- end }}
