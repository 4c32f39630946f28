{{/* Names are fixed: an installation serves every Project in its namespace, so a namespace holds only one. */}}

{{- define "tatara.labels" -}}
app.kubernetes.io/name: tatara
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "tatara.temporalAddress" -}}
{{- if eq (empty .Values.temporal.address) (not .Values.temporal.bundled.enabled) -}}
{{- fail "Set either temporal.address (an existing Temporal) or temporal.bundled.enabled=true (for trying tatara out)." -}}
{{- end -}}
{{- if and .Values.temporal.bundled.enabled .Values.temporal.authenticated -}}
{{- fail "The bundled Temporal has no authentication: unset temporal.authenticated." -}}
{{- end -}}
{{- .Values.temporal.address | default (printf "tatara-temporal.%s.svc:7233" .Release.Namespace) -}}
{{- end }}

{{/* With the next one, the restricted Pod Security level. */}}
{{- define "tatara.podSecurity" -}}
# A link to a Service would set variables that start with TATARA_.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tatara.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
