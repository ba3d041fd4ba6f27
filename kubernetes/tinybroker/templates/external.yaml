{{- $external := .Values.external }}
{{- if $external.enabled }}
{{- /* -1 is the Service to start from. */}}
{{- range $id := untilStep -1 (int $external.maxReplicas) 1 }}
{{- $pod := lt $id 0 | ternary "" (printf "-%d" $id) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tinybroker.metadata" (list $ (print $pod "-external")) | nindent 2 }}
  {{- with $external.annotations }}
  annotations: {{- toYaml . | replace "{id}" (lt $id 0 | ternary "bootstrap" (toString $id)) | nindent 4 }}
  {{- end }}
spec:
  type: {{ $external.type }}
  {{- if $pod }}
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "tinybroker.nodeLabels" $ | nindent 4 }}
    {{- if $pod }}
    statefulset.kubernetes.io/pod-name: {{ include "tinybroker.name" $ }}{{ $pod }}
    {{- end }}
  ports:
    - name: kafka
      port: 9094
      targetPort: external
      {{- if $external.firstNodePort }}
      nodePort: {{ add (int $external.firstNodePort) 1 $id }}
      {{- end }}
{{- end }}
{{- end }}
