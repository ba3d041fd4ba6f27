{{/* What the schema cannot see: values that do not go together, or not with the cluster. */}}
{{- $name := include "tinybroker.name" . -}}
{{- $replicas := include "tinybroker.replicas" . | int -}}
{{- $settings := include "tinybroker.settings" . | fromJson -}}
{{- $_ := include "tinybroker.topics" . -}}
{{- $tls := .Values.tls -}}
{{- $users := .Values.users -}}
{{- $external := .Values.external -}}

{{- if not (regexMatch "^[a-z][a-z0-9-]{0,38}$" .Release.Name) -}}
  {{- fail "the release's name is part of Services' names: it needs a letter first, no dot, and 39 characters at most" -}}
{{- end -}}
{{- if and .Release.IsInstall (has $replicas (list 1 2)) -}}
  {{- fail "replicaCount: a cluster is founded by three nodes" -}}
{{- end -}}
{{- if and (ge $replicas 3) (gt (get $settings "default.replication.factor" | atoi) $replicas) -}}
  {{- fail (printf "settings.default.replication.factor is more than the %d nodes" $replicas) -}}
{{- end -}}

{{- $taken := dict "__consumer_offsets" "internal" "__transaction_state" "internal" "__schema_registry" "internal" "__cluster_metadata" "internal" -}}
{{- $maxPartitions := get $settings "max.partitions" | default "20000" | atoi -}}
{{- $defaultPartitions := get $settings "num.partitions" | default "1" | atoi -}}
{{- if gt $defaultPartitions $maxPartitions -}}
  {{- fail "settings.num.partitions is more than settings.max.partitions allows" -}}
{{- end -}}
{{- $partitions := 0 -}}
{{- range $index, $topic := .Values.topics -}}
  {{- $key := replace "." "_" $topic.name -}}
  {{- if has $topic.name (list "." "..") -}}
    {{- fail (printf "topics[%d].name cannot be %q" $index $topic.name) -}}
  {{- else if hasKey $taken $key -}}
    {{- fail (printf "topics[%d].name: %q is %s" $index $topic.name (get $taken $key)) -}}
  {{- else if and (ge $replicas 3) (gt (int $topic.replicationFactor) $replicas) -}}
    {{- fail (printf "topics[%d].replicationFactor is more than the %d nodes" $index $replicas) -}}
  {{- end -}}
  {{- $_ := set $taken $key (printf "taken by topics[%d]" $index) -}}
  {{- $partitions = add $partitions (int $topic.partitions | default $defaultPartitions) -}}
{{- end -}}
{{- if gt $partitions $maxPartitions -}}
  {{- fail (printf "topics: %d partitions are more than settings.max.partitions allows" $partitions) -}}
{{- end -}}

{{- if and (ne $tls.clientAuth "none") (not $tls.secretName) -}}
  {{- fail "tls.clientAuth needs tls.secretName" -}}
{{- end -}}
{{- if and (get $settings "authorizer.class.name") (not $users.secretName) (eq $tls.clientAuth "none") -}}
  {{- fail "settings.authorizer.class.name needs users.secretName or tls.clientAuth, or the nodes could not tell each other from clients" -}}
{{- end -}}
{{- if and $external.enabled (gt $replicas (int $external.maxReplicas)) -}}
  {{- fail (printf "external.maxReplicas is less than the %d nodes" $replicas) -}}
{{- end -}}
{{- if and $external.enabled (eq $external.type "LoadBalancer") $external.host (not (contains "{id}" $external.host)) -}}
  {{- fail "external.host needs {id} in it, since each pod has a load balancer of its own" -}}
{{- end -}}
{{- if and .Values.metrics.podMonitor.enabled (not .Values.metrics.enabled) -}}
  {{- fail "metrics.podMonitor.enabled needs metrics.enabled" -}}
{{- end -}}
{{- range $label, $_ := include "tinybroker.nodeLabels" . | fromYaml -}}
  {{- if hasKey ($.Values.podLabels | default dict) $label -}}
    {{- fail (printf "podLabels cannot set %s, by which the chart finds its pods" $label) -}}
  {{- end -}}
{{- end -}}

{{/* Without a cluster, as under `helm template`, every lookup is empty. */}}
{{- if lookup "v1" "ServiceAccount" .Release.Namespace "default" -}}
  {{- $tlsKeys := concat (list "tls.crt" "tls.key") (eq $tls.clientAuth "none" | ternary (list) (list "ca.crt")) -}}
  {{- range $value, $keys := dict "tls" $tlsKeys "users" (list $users.admin) -}}
    {{- with $secretName := (get $.Values $value).secretName -}}
      {{- $secret := lookup "v1" "Secret" $.Release.Namespace $secretName -}}
      {{- if not $secret -}}
        {{- fail (printf "%s.secretName: there is no Secret %q in the namespace %s" $value $secretName $.Release.Namespace) -}}
      {{- end -}}
      {{- range $keys -}}
        {{- if not (dig "data" . "" $secret) -}}
          {{- fail (printf "%s.secretName: the Secret %q has no %q" $value $secretName .) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- if and .Values.metrics.podMonitor.enabled (not (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) -}}
    {{- fail "metrics.podMonitor.enabled needs the Prometheus operator" -}}
  {{- end -}}
{{- end -}}

{{- with $live := lookup "apps/v1" "StatefulSet" .Release.Namespace $name -}}
  {{- $now := dig "metadata" "annotations" "tinybroker/security" "" $live -}}
  {{- $next := include "tinybroker.security" $ -}}
  {{- if and (ne $now $next) (gt $replicas 0) (dig "status" "replicas" 0 $live) -}}
    {{- fail (printf "tls.secretName, users.secretName: running nodes cannot go from %s to %s one by one. Scale to zero first" $now $next) -}}
  {{- end -}}
{{- end -}}
