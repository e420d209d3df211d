{{- if not .Values.nats.external.url }}
{{- $this := list . "nats" }}
{{- $configuration := tpl (.Files.Get "files/nats.conf") . }}
{{- range $name, $data := include "muster.generatedSecrets" . | fromYaml }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "muster.labels" $this | nindent 4 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
data:
  nats.conf: |
    {{- $configuration | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" $this | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: nats, appProtocol: tcp}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  # It stores nothing, and two servers at once would split the services between them.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "muster.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.labels" $this | nindent 8 }}
      annotations:
        checksum/configuration: {{ sha256sum $configuration }}
        checksum/secrets: {{ include "muster.generatedSecrets" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "muster.podSpec" . | nindent 6 }}
      serviceAccountName: muster-nats
      automountServiceAccountToken: false
      tolerations:
        # It has no standby, so it must not wait the usual five minutes for a lost node.
        {{- range list "not-ready" "unreachable" }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        {{- end }}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf]
          env:
            {{- range list "muster" "console" "debug" }}
            {{- $variable := printf "%s_PASSWORD" (upper .) }}
            {{- include "muster.secretVariable" (list (print "RAW_" $variable) (include "muster.passwordsSecret" $) .) | nindent 12 }}
            {{- /* NATS parses a variable's value, and would take 1e5 for a number or # for a comment. */}}
            - {name: {{ $variable }}, value: "'$(RAW_{{ $variable }})'"}
            {{- end }}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          securityContext:
            {{- include "muster.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: configuration, mountPath: /etc/nats, readOnly: true}
            {{- if .Values.nats.tls.enabled }}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: configuration
          configMap: {name: muster-nats}
        {{- if .Values.nats.tls.enabled }}
        - name: tls
          secret: {secretName: {{ include "muster.tlsSecret" . | quote }}}
        {{- end }}
{{- end }}
