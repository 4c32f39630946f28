{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tatara
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tatara}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [gateway, worker]}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
