{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "cordon.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "cordon.selector" . | nindent 6 }}
{{- end }}
