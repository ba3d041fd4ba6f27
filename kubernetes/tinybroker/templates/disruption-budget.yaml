apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tinybroker.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tinybroker.nodeLabels" . | nindent 6 }}
