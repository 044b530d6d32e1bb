{{- $site := .Files.Get "site.yaml" | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evenbench.metadata" . | nindent 2 }}
data:
  {{- (.Files.Glob "files/*").AsConfig | nindent 2 }}
{{- if not $site.jobset }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "evenbench.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "evenbench.labels" . | nindent 4 }}
{{- end }}
---
{{- if $site.jobset }}
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
{{- else }}
apiVersion: batch/v1
kind: Job
{{- end }}
metadata:
  {{- include "evenbench.metadata" . | nindent 2 }}
    {{- with .Values.queue }}
    kueue.x-k8s.io/queue-name: {{ toString . | toJson }}
    {{- end }}
spec:
  {{- if .Values.queue }}
  suspend: true
  {{- end }}
  {{- if $site.jobset }}
  {{- with $site.maxRestarts }}
  failurePolicy:
    maxRestarts: {{ int . }}
  {{- end }}
  replicatedJobs:
  - name: "n"
    replicas: 1
    template:
      metadata:
        labels:
          {{- include "evenbench.labels" . | nindent 10 }}
      spec:
        {{- include "evenbench.job" . | nindent 8 }}
  {{- else }}
  {{- include "evenbench.job" . | nindent 2 }}
  {{- end }}
