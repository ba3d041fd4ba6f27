{{/*
Puts each setting of `from` into `into`, as text.
`--set settings.num.partitions=3` makes nested maps, so their keys are joined again.
*/}}
{{- define "tinybroker.flatten" -}}
{{- range $key, $value := .from -}}
  {{- $name := print $.prefix $key -}}
  {{- if kindIs "map" $value -}}
    {{- include "tinybroker.flatten" (dict "from" $value "into" $.into "prefix" (print $name ".")) -}}
  {{- else if kindIs "slice" $value -}}
    {{- $_ := set $.into $name (join (eq $name "super.users" | ternary ";" ",") $value) -}}
  {{- else if kindIs "string" $value -}}
    {{- $_ := set $.into $name (trim (toString $value)) -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- /* A number in a file is a float, which cannot hold the largest long. */ -}}
    {{- $_ := set $.into $name (toJson $value | replace "9223372036854776000" "9223372036854775807") -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/*
`given` as a flat JSON object of text. It fails, naming `path`, on what the broker would refuse.
`python -m tools.chart_settings` writes the rules from the broker's own tables.
*/}}
{{- define "tinybroker.checkedSettings" -}}
{{- $rules := get (.root.Files.Get "settings.json" | fromJson) .kind -}}
{{- $flat := dict -}}
{{- include "tinybroker.flatten" (dict "from" .given "into" $flat "prefix" "") -}}
{{- range $name, $text := $flat -}}
  {{- $rule := get $rules $name -}}
  {{- $path := printf "%s.%s" $.path $name -}}
  {{- if not $rule -}}
    {{- fail (printf "%s: a %s has no such setting" $path $.kind) -}}
  {{- else if $rule.refused -}}
    {{- fail (printf "%s cannot be set: %s" $path $rule.refused) -}}
  {{- else if $rule.pattern -}}
    {{- if not (regexMatch (printf "^(?s:%s)$" $rule.pattern) $text) -}}
      {{- fail (printf "%s: expected %s, not %q" $path $rule.takes $text) -}}
    {{- end -}}
  {{- else if or (ne (toString (atoi $text)) $text) (lt (atoi $text) (atoi $rule.min)) (gt (atoi $text) (atoi $rule.max)) -}}
    {{- fail (printf "%s: expected a whole number from %s to %s, not %q" $path $rule.min $rule.max $text) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $rule := $rules -}}
  {{- if $rule.atMost -}}
    {{- $low := get $flat $name | default $rule.default -}}
    {{- $high := get $flat $rule.atMost | default (get $rules $rule.atMost).default -}}
    {{- if and $low $high (gt (atoi $low) (atoi $high)) -}}
      {{- fail (printf "%s.%s (%s) cannot be greater than %s (%s)" $.path $name $low $rule.atMost $high) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $flat -}}
{{- end }}

{{- define "tinybroker.settings" -}}
{{- include "tinybroker.checkedSettings" (dict "root" . "kind" "broker" "path" "settings" "given" .Values.settings) -}}
{{- end }}

{{- define "tinybroker.topics" -}}
{{- $topics := list -}}
{{- range $index, $topic := .Values.topics -}}
  {{- $path := printf "topics[%d].config" $index -}}
  {{- $config := include "tinybroker.checkedSettings" (dict "root" $ "kind" "topic" "path" $path "given" $topic.config) -}}
  {{- $topics = append $topics (set (omit $topic "config") "config" (fromJson $config)) -}}
{{- end -}}
{{- toJson $topics -}}
{{- end }}
