{{- $worker := list $ "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmfront.metadata" $worker | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "warmfront.selector" $worker | nindent 6 }}
  template:
    {{- include "warmfront.pod" $worker | nindent 4 }}
      terminationGracePeriodSeconds: {{ add .Values.worker.shutdownSeconds 15 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "warmfront.selector" $worker | nindent 14 }}
      containers:
        - name: worker
          {{- include "warmfront.image" . | nindent 10 }}
          command: [warmfront, worker, --host, 0.0.0.0, --port, "9464"]
          {{- with .Values.worker.apps }}
          args:
            {{- range . }}
            - {{ print "--app=" . | quote }}
            {{- end }}
          {{- end }}
          env:
            {{- include "warmfront.env" . | nindent 12 }}
            - name: WARMFRONT_CONCURRENCY
              value: {{ quote .Values.worker.concurrency }}
            - name: WARMFRONT_SHUTDOWN_SECONDS
              value: {{ quote .Values.worker.shutdownSeconds }}
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.apiKeys.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 9464}
          {{- /* An outage of Redis makes a worker unready, and never restarts it. */}}
          {{- include "warmfront.lifeProbes" "/healthz" | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "warmfront.container" .Values.worker | nindent 10 }}
---
{{ include "warmfront.service" (list $ "worker" "http" 9464) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmfront.metadata" $worker | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.worker.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmfront.selector" $worker | nindent 6 }}
