{{- if not .Values.tokensSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "cordon.name" . }}-tokens
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
data:
  tokens.yaml: {{ dict "version" 1 "tokens" .Values.tokens | toYaml | b64enc }}
{{- end }}
{{- if not .Values.fleetKeySecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (printf "%s-fleet-key" (include "cordon.name" .)) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "cordon.name" . }}-fleet-key
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
data:
  fleet.key: {{ dig "data" "fleet.key" (randAlphaNum 48 | b64enc) $existing }}
{{- end }}
