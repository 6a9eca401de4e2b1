{{- if .Values.autoscaling.enabled }}
{{- $redis := include "warmfront.redis" . | fromJson }}
{{- $worker := print (include "warmfront.name" .) "-worker" }}
{{- $target := .Values.autoscaling.tasksPerWorker }}
{{- if gt (int $target) (int .Values.worker.concurrency) }}
{{- fail "autoscaling.tasksPerWorker is above worker.concurrency, so tasks would wait with no worker added." }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "warmfront.metadata" (list $ "worker") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $worker }}}
  minReplicaCount: {{ .Values.autoscaling.minReplicas }}
  maxReplicaCount: {{ .Values.autoscaling.maxReplicas }}
  advanced:
    {{- /* Workers empty the queue at once, so its length alone would scale busy workers away. */}}
    scalingModifiers:
      formula: lined + waiting + inflight
      target: {{ quote $target }}
      metricType: AverageValue
  triggers:
    {{- range $name, $key := dict "lined" (print "lined:slots:" .Values.queue) "waiting" (print "celery:" .Values.queue) "inflight" "celery:unacked_index" }}
    - name: {{ $name }}
      type: redis
      metadata:
        address: {{ printf "%s:%v" $redis.host $redis.port | quote }}
        databaseIndex: {{ quote $redis.database }}
        enableTLS: {{ quote $redis.tls }}
        {{- with $redis.username }}
        username: {{ quote . }}
        {{- end }}
        listName: {{ print "wf:" $key | quote }}
        listLength: {{ quote $target }}
      {{- if $redis.existingSecret }}
      authenticationRef: {name: {{ $worker }}}
      {{- end }}
    {{- end }}
{{- if $redis.existingSecret }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "warmfront.metadata" (list $ "worker") | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: password, name: {{ quote $redis.existingSecret }}, key: {{ quote $redis.passwordKey }}}
{{- end }}
{{- end }}
