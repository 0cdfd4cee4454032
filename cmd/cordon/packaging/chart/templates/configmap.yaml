{{- include "cordon.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cordon.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
data:
  server.yaml: |
    {{- mergeOverwrite (deepCopy .Values.config) (include "cordon.ownConfig" . | fromYaml) | toYaml | nindent 4 }}
