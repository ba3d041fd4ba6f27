{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tinybroker.metadata" (list . "") | nindent 2 }}
  {{- with .Values.metrics.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "tinybroker.nodeLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
