apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list . "settings") | nindent 2 }}
data:
  {{- include "muster.settingsFiles" . | nindent 2 }}
