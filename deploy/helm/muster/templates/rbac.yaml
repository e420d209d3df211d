{{- $rights := include "muster.rights" . | fromYaml }}
{{- $scope := include "muster.settings" . | fromYaml | dig "scope" "namespaces" list | uniq }}
{{- $reaches := ternary (list "shadow") (list "everywhere" "inScope") .Values.shadow }}
{{- range $name, $_ := include "muster.services" . | fromYaml }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list $ $name) | nindent 2 }}

{{- range $reach := $reaches }}
{{- with dig $name $reach list $rights }}
{{- $role := printf "muster:%s:%s:%s" $.Release.Namespace $name (kebabcase $reach) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "muster.labels" (list $ $name) | nindent 4 }}
rules:
  {{- toYaml . | nindent 2 }}
{{- range and (eq $reach "inScope") $scope | default (list "") }}
{{ include "muster.binding" (dict "root" $ "service" $name "kind" "ClusterRole" "role" $role "namespace" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- if not (or $.Values.shadow (eq $name "console")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "muster.metadata" (list $ $name) | nindent 2 }}
rules:
  # Kubernetes cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [muster-{{ $name }}]
    verbs: [get, update]
{{ include "muster.binding" (dict "root" $ "service" $name "kind" "Role" "role" (print "muster-" $name) "namespace" $.Release.Namespace) }}
{{- end }}
{{- end }}
