{{- range $part := list "gateway" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tatara-{{ $part }}}
subjects:
  - {kind: ServiceAccount, name: tatara-{{ $part }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
rules:
  - apiGroups: [tatara.dev]
    resources: [projects, repositories]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- if eq $part "worker" }}
  - apiGroups: [tatara.dev]
    resources: [projects/status, repositories/status]
    verbs: [patch]
  - apiGroups: [tatara.dev]
    resources: [tasks, issues, mergerequests, queuedevents]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, create, patch, delete]
  # A run's token, and its `allowedEgress`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete]
  {{- end }}
{{- end }}
