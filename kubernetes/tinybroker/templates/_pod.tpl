{{/* What the pods of the nodes and of the hooks have in common. */}}
{{- define "tinybroker.podSpec" -}}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $name, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $name }}: {{ toJson $value }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
  {{- range $name, $value := pick .Values "tls" "users" }}
  {{- if $value.secretName }}
  - name: {{ $name }}
    secret: {secretName: {{ quote $value.secretName }}}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "tinybroker.container" -}}
{{- /* A number from a file or from --reuse-values is a float, which would print as 2.026e+07. */ -}}
image: {{ printf "%s:%s" .Values.image.repository (toJson .Values.image.tag | trimAll "\"") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "tinybroker.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- range $name, $value := pick .Values "tls" "users" }}
{{- if $value.secretName }}
- {name: {{ $name }}, mountPath: /etc/tinybroker/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{/*
The fields of `Pod` in container/kubernetes/pod.py. A change to any of them restarts the nodes,
so the number of replicas and the topics are not among them.
*/}}
{{- define "tinybroker.env" -}}
{{- $values := .Values -}}
{{- $pod := dict
  "stateful_set" (include "tinybroker.name" .)
  "namespace" .Release.Namespace
  "cluster_domain" $values.clusterDomain
  "settings" (include "tinybroker.settings" . | fromJson)
  "grace_s" (int $values.terminationGracePeriodSeconds)
  "tls" (empty $values.tls.secretName | ternary "" "/etc/tinybroker/tls")
  "client_auth" $values.tls.clientAuth
  "users" (empty $values.users.secretName | ternary "" "/etc/tinybroker/users")
  "admin" $values.users.admin
  "external" ($values.external.enabled | ternary $values.external.type "")
  "external_host" ($values.external.host | default "")
  "rack_label" ($values.rackLabel | default "")
-}}
- name: TINYBROKER_POD
  value: {{ toJson $pod | replace "$" "$$" | quote }}
{{- range $name, $path := dict
  "NAME" "metadata.name"
  "IP" "status.podIP"
  "HOST_IP" "status.hostIP"
  "HOST_NAME" "spec.nodeName"
  "REVISION" "metadata.labels['controller-revision-hash']"
}}
- name: POD_{{ $name }}
  valueFrom: {fieldRef: {fieldPath: {{ quote $path }}}}
{{- end }}
{{- end }}

{{/* A pod that runs `tinybroker-pod` once. Takes the context, and the arguments. */}}
{{- define "tinybroker.hook" -}}
{{- $root := first . -}}
{{ include "tinybroker.podSpec" $root }}
restartPolicy: Never
automountServiceAccountToken: false
containers:
  - name: {{ index . 1 }}
    command: {{ prepend (rest .) "tinybroker-pod" | toJson | replace "$" "$$" }}
    {{- include "tinybroker.container" $root | nindent 4 }}
    env: {{- include "tinybroker.env" $root | nindent 6 }}
    volumeMounts: {{- include "tinybroker.mounts" $root | nindent 6 }}
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {cpu: 1, memory: 256Mi}
{{- end }}
