apiVersion: v1
kind: Pod
metadata:
  {{- include "tinybroker.metadata" (list . "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "tinybroker.hook" (list . "test") | nindent 2 }}
