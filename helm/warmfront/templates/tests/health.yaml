{{- $prefix := include "warmfront.name" . -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "warmfront.metadata" (list $ "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "warmfront.podSettings" . | nindent 2 }}
  restartPolicy: Never
  volumes:
    - {name: tmp, emptyDir: {}}
  containers:
    - name: test
      {{- include "warmfront.image" . | nindent 6 }}
      {{- /* It calls no model, so it costs nothing. */}}
      command:
        - python
        - -c
        - |
          import sys
          from urllib.request import urlopen
          from warmfront import Client

          with Client() as client:
              workers = client.store.workers.live(client.settings.queue)
          print(workers, "workers are live")
          for url in sys.argv[1:]:
              print(url, urlopen(url, timeout=10).status)
          sys.exit(0 if workers else 1)
      args:
        - http://{{ $prefix }}-worker:9464/readyz
        {{- if .Values.flower.enabled }}
        - http://{{ $prefix }}-flower:5555/healthcheck
        {{- end }}
        {{- if .Values.dashboard.enabled }}
        - http://{{ $prefix }}-dashboard:8484/healthz
        {{- end }}
      env:
        {{- include "warmfront.env" . | nindent 8 }}
      {{- include "warmfront.container" (pick .Values.dashboard "resources") | nindent 6 }}
