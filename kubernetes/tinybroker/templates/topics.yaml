{{- if and .Values.topics (ge (include "tinybroker.replicas" . | int) 3) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tinybroker.metadata" (list . "-topics") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "tinybroker.labels" . | nindent 8 }}
    spec: {{- include "tinybroker.hook" (list . "topics" (include "tinybroker.topics" .)) | nindent 6 }}
{{- end }}
