{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host to the name that the forge sends webhooks to." .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: tatara
  labels: {{- include "tatara.labels" "gateway" | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ $host | quote }}]
      secretName: {{ . | quote }}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /webhooks
            pathType: Prefix
            backend:
              service:
                name: tatara-gateway
                port: {name: http}
{{- end }}
