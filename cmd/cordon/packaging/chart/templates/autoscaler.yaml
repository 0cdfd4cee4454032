{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "cordon.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "cordon.name" . }}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    {{- range $resource, $percent := pick .Values.autoscaling "cpu" "memory" }}
    {{- if $percent }}
    - type: Resource
      resource:
        name: {{ $resource }}
        target: {type: Utilization, averageUtilization: {{ int $percent }}}
    {{- end }}
    {{- end }}
  behavior:
    # A pod that is removed drains, and its sandboxes end if they outlast that. So pods go one at a time.
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
