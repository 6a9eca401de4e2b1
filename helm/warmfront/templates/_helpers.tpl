{{/* Short enough for a suffix, and for the hash that a StatefulSet adds to a label. */}}
{{- define "warmfront.name" -}}
{{- $name := contains "warmfront" .Release.Name | ternary .Release.Name (print .Release.Name "-warmfront") -}}
{{- if gt (len $name) 45 -}}
{{- $name = printf "%s-%s" (trunc 36 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name | replace "." "-" -}}
{{- end }}

{{- define "warmfront.release" -}}
app.kubernetes.io/name: warmfront
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* This and the next three take (list $ COMPONENT). */}}
{{- define "warmfront.selector" -}}
{{ include "warmfront.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "warmfront.labels" -}}
{{ include "warmfront.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "warmfront.metadata" -}}
name: {{ include "warmfront.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "warmfront.labels" . | nindent 2 }}
{{- end }}

{{/* A pod's metadata and the start of its spec, at the restricted Pod Security level. */}}
{{- define "warmfront.pod" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
metadata:
  labels:
    {{- include "warmfront.selector" . | nindent 4 }}
  {{- with $own.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- include "warmfront.podSettings" $root | nindent 2 }}
  {{- range $field, $value := pick $own "nodeSelector" "tolerations" "affinity" }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- range $own.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "warmfront.podSettings" -}}
serviceAccountName: {{ include "warmfront.name" . }}-pods
automountServiceAccountToken: false
{{- /* A Service named warmfront-redis would otherwise set WARMFRONT_REDIS_* variables. */}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes a component's values. Ends in the list of mounts, which may be continued. */}}
{{- define "warmfront.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson .resources }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- range .volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes a component's values. */}}
{{- define "warmfront.volumeClaim" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .storage }}}
{{- end }}

{{- define "warmfront.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "warmfront.authSecret" -}}
{{ .Values.auth.existingSecret | default (print (include "warmfront.name" .) "-auth") }}
{{- end }}

{{/* Where Redis is, as JSON, with the fields of externalRedis. */}}
{{- define "warmfront.redis" -}}
{{- if .Values.redis.enabled -}}
{{- $host := printf "%s-redis.%s.svc" (include "warmfront.name" .) .Release.Namespace -}}
{{- $secret := include "warmfront.authSecret" . -}}
{{ dict "host" $host "port" 6379 "database" 0 "tls" false "username" "" "existingSecret" $secret "passwordKey" "redis-password" | toJson }}
{{- else -}}
{{- $_ := required "Set externalRedis.host, since redis.enabled is false." .Values.externalRedis.host -}}
{{ toJson .Values.externalRedis }}
{{- end -}}
{{- end }}

{{- define "warmfront.redisUrl" -}}
{{- with include "warmfront.redis" . | fromJson -}}
{{ ternary "rediss" "redis" .tls }}://{{ with .username }}{{ urlquery . }}@{{ end }}{{ .host }}:{{ .port }}/{{ .database }}
{{- end -}}
{{- end }}

{{/* Where the archive is, as JSON, with the fields of externalDatabase. With no url there is none. */}}
{{- define "warmfront.database" -}}
{{- if and .Values.postgresql.enabled .Values.externalDatabase.url -}}
{{- fail "Set postgresql.enabled to false, since externalDatabase.url is set." -}}
{{- else if .Values.postgresql.enabled -}}
{{- $url := printf "postgresql://warmfront@%s-postgresql.%s.svc:5432/warmfront" (include "warmfront.name" .) .Release.Namespace -}}
{{ dict "url" $url "existingSecret" (include "warmfront.authSecret" .) "passwordKey" "database-password" | toJson }}
{{- else -}}
{{ toJson .Values.externalDatabase }}
{{- end -}}
{{- end }}

{{- define "warmfront.env" -}}
- name: WARMFRONT_REDIS_URL
  value: {{ include "warmfront.redisUrl" . | quote }}
{{- $redis := include "warmfront.redis" . | fromJson }}
{{- if $redis.existingSecret }}
- name: WARMFRONT_REDIS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote $redis.existingSecret }}, key: {{ quote $redis.passwordKey }}}
{{- end }}
{{- $database := include "warmfront.database" . | fromJson }}
{{- if $database.url }}
- name: WARMFRONT_DATABASE_URL
  value: {{ quote $database.url }}
{{- if $database.existingSecret }}
- name: WARMFRONT_DATABASE_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote $database.existingSecret }}, key: {{ quote $database.passwordKey }}}
{{- end }}
{{- end }}
- name: WARMFRONT_QUEUE
  value: {{ quote .Values.queue }}
- name: WARMFRONT_LOG_FORMAT
  value: {{ quote .Values.logFormat }}
{{- range $name, $value := .Values.settings }}
{{- if regexMatch "^WARMFRONT_(REDIS_URL|REDIS_PASSWORD|DATABASE_URL|DATABASE_PASSWORD|QUEUE|LOG_FORMAT|CONCURRENCY|SHUTDOWN_SECONDS|FLOWER_AUTH|DASHBOARD_TOKEN)$" $name }}
{{- fail (print "settings." $name " is set by the chart, from a value of its own. See values.yaml.") }}
{{- end }}
- name: {{ $name }}
  {{- /* toJson keeps a large number from turning into 1e+07. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}

{{/* Takes a path. Start-up allows for the minute that a process waits for Redis. */}}
{{- define "warmfront.lifeProbes" -}}
startupProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Takes (list $ COMPONENT PORT_NAME PORT). */}}
{{- define "warmfront.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "warmfront.metadata" (slice . 0 2) | nindent 2 }}
spec:
  selector:
    {{- include "warmfront.selector" (slice . 0 2) | nindent 4 }}
  ports:
    - {name: {{ index . 2 }}, port: {{ index . 3 }}, targetPort: {{ index . 2 }}}
{{- end }}
