{{- define "tinybroker.name" -}}
{{ .Release.Name }}-tinybroker
{{- end }}

{{- define "tinybroker.labels" -}}
app.kubernetes.io/name: tinybroker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The pods of the StatefulSet, without those of the hooks. */}}
{{- define "tinybroker.nodeLabels" -}}
{{ include "tinybroker.labels" . }}
app.kubernetes.io/component: node
{{- end }}

{{/* Takes the context, and what follows the release's name. */}}
{{- define "tinybroker.metadata" -}}
{{- $root := first . -}}
name: {{ include "tinybroker.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "tinybroker.labels" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* So that an upgrade which does not name a size leaves that of `kubectl scale`. */}}
{{- define "tinybroker.replicas" -}}
{{- if not (kindIs "invalid" .Values.replicaCount) -}}
{{ int .Values.replicaCount }}
{{- else -}}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "tinybroker.name" .) -}}
{{ dig "spec" "replicas" 3 $live | int }}
{{- end -}}
{{- end }}

{{/* Nodes that differ in this cannot talk with each other. */}}
{{- define "tinybroker.security" -}}
{{ if .Values.users.secretName }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end }}
