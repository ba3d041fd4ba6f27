apiVersion: v1
kind: Service
metadata:
  {{- include "tinybroker.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "tinybroker.nodeLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
---
# Gives each pod its name, also while it catches up or drains.
apiVersion: v1
kind: Service
metadata: {{- include "tinybroker.metadata" (list . "-nodes") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tinybroker.nodeLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
