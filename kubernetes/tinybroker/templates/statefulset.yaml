{{- $name := include "tinybroker.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tinybroker.metadata" (list . "") | nindent 2 }}
  annotations:
    tinybroker/security: {{ include "tinybroker.security" . }}
spec:
  replicas: {{ include "tinybroker.replicas" . }}
  serviceName: {{ $name }}-nodes
  # No pod is ready without a majority of the voters, so none may wait for another's readiness.
  podManagementPolicy: Parallel
  # A pod whose drain was cut short may hold the only copy of a partition.
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels: {{- include "tinybroker.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tinybroker.nodeLabels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9404" }}
      {{- with merge (dict) (.Values.podAnnotations | default dict) (.Values.metrics.enabled | ternary $scrape (dict)) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "tinybroker.podSpec" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- $peers := dict "matchLabels" (include "tinybroker.nodeLabels" . | fromYaml) }}
      {{- $onOneHost := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $peers }}
      {{- /* Not a second spread constraint: a host without a zone would be left out of both. */}}
      {{- if eq (toString .Values.spread.hosts) "required" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $onOneHost }}]
      {{- else if eq (toString .Values.spread.hosts) "preferred" }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{ toJson $onOneHost }}
      {{- end }}
      {{- with get (dict "required" "DoNotSchedule" "preferred" "ScheduleAnyway") (toString .Values.spread.zones) }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ . }}
          labelSelector: {{ toJson $peers }}
      {{- end }}
      containers:
        - name: tinybroker
          command: [tinybroker-pod, node]
          {{- include "tinybroker.container" . | nindent 10 }}
          env:
            {{- include "tinybroker.env" . | nindent 12 }}
            - {name: TINYBROKER_LOG_LEVEL, value: {{ .Values.log.level }}}
            - {name: TINYBROKER_LOG_FORMAT, value: {{ .Values.log.format }}}
            {{- if .Values.metrics.enabled }}
            - {name: TINYBROKER_METRICS_PORT, value: "9404"}
            {{- end }}
            # For `tinybroker` commands in this pod. The node writes the file as it starts.
            - name: KAFKA_BOOTSTRAP_SERVERS
              value: $(POD_NAME).{{ $name }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}:9092
            - {name: TINYBROKER_COMMAND_CONFIG, value: /tmp/client.properties}
          ports:
            - {name: kafka, containerPort: 9092}
            {{- if .Values.external.enabled }}
            - {name: external, containerPort: 9094}
            {{- end }}
            - {name: probes, containerPort: 9095}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 9404}
            {{- end }}
          # Half an hour to recover its logs. A node that waits for the others is alive.
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
            terminationGracePeriodSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            {{- include "tinybroker.mounts" . | nindent 12 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size }}}
