# The clients' one address.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cordon.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cordon.selector" . | nindent 4 }}
  ports:
    - name: {{ if .Values.tlsSecret }}https{{ else }}http{{ end }}
      port: {{ int .Values.service.port }}
      targetPort: clients
---
# The pods find each other by this Service's names. A draining pod is not ready, and must still be found.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cordon.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "cordon.selector" . | nindent 4 }}
  ports:
    - name: fleet
      port: 8701
      targetPort: fleet
