{{- $temporal := include "tatara.temporalAddress" . }}
{{- range $part := list "gateway" "worker" }}
{{- $own := index $.Values $part }}
{{- $gateway := eq $part "gateway" }}
{{- $together := and $gateway (eq $.Values.transcripts.accessMode "ReadWriteOnce") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "tatara.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tatara.labels" $part | nindent 8 }}
    spec:
      serviceAccountName: tatara-{{ $part }}
      terminationGracePeriodSeconds: 60
      {{- include "tatara.podSecurity" $ | nindent 6 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      {{- if $together }}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "tatara.labels" $part | nindent 18 }}
      {{- else }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tatara.labels" $part | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ $part }}
          image: {{ $.Values.image | quote }}
          args: [tatara, {{ $part }}]
          {{- include "tatara.containerSecurity" $ | nindent 10 }}
          resources: {{ toJson $own.resources }}
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: tatara-admin}
            - secretRef: {name: {{ $.Values.envSecret | quote }}, optional: true}
          env:
            - {name: TATARA_RUNNER, value: kubernetes}
            - {name: TATARA_NAMESPACE, value: {{ $.Release.Namespace | quote }}}
            - {name: TATARA_HOST, value: 0.0.0.0}
            - {name: TATARA_DATA, value: /data}
            - {name: TATARA_GATEWAY_URL, value: "http://tatara-gateway.{{ $.Release.Namespace }}.svc:8080"}
            - {name: TATARA_AGENT_IMAGE, value: {{ $.Values.agentImage | quote }}}
            - {name: TATARA_TEMPORAL_UI_URL, value: {{ $.Values.temporal.uiUrl | quote }}}
            {{- if not $.Values.temporal.authenticated }}
            - {name: TATARA_OFF_LIMITS, value: {{ $temporal | quote }}}
            {{- end }}
            - {name: TEMPORAL_ADDRESS, value: {{ $temporal | quote }}}
            - {name: TEMPORAL_NAMESPACE, value: {{ $.Values.temporal.namespace | quote }}}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $gateway }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Keeps serving until every node has stopped sending requests here.
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
            {{- if $gateway }}
            - {name: transcripts, mountPath: /data/transcripts}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, emptyDir: {}}
        {{- if $gateway }}
        - name: transcripts
          persistentVolumeClaim: {claimName: tatara-transcripts}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
spec:
  selector: {{- include "tatara.labels" $part | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
  {{- if $gateway }}
  # Each replica has git mirrors of its own, and one fetch or push is several requests.
  sessionAffinity: ClientIP
  {{- else }}
  clusterIP: None
  {{- end }}
{{- /* Replicas that share a node can only leave it together, so a budget would block its drain for ever. */}}
{{- if not $together }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tatara-{{ $part }}
  labels: {{- include "tatara.labels" $part | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tatara.labels" $part | nindent 6 }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tatara-transcripts
  labels: {{- include "tatara.labels" "gateway" | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.transcripts.accessMode }}]
  {{- with .Values.transcripts.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.transcripts.size }}}
---
{{- $existing := lookup "v1" "Secret" .Release.Namespace "tatara-admin" }}
apiVersion: v1
kind: Secret
metadata:
  name: tatara-admin
  labels: {{- include "tatara.labels" "gateway" | nindent 4 }}
data:
  # Kept across upgrades, because live runs' tokens are signed with it.
  TATARA_ADMIN_TOKEN: {{ dig "data" "TATARA_ADMIN_TOKEN" (randAlphaNum 43 | b64enc) $existing }}
