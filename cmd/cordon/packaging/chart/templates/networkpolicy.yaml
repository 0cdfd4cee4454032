{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cordon.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cordon.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
      ports: [{port: 8700}]
    - from:
        - podSelector:
            matchLabels: {{- include "cordon.selector" . | nindent 14 }}
      ports: [{port: 8701}]
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels: {{- include "cordon.selector" $ | nindent 14 }}
      ports: [{port: 8701}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
