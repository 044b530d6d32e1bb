{{- /* What the site and the recipe fix, such as GPUs and volumes, is in site.yaml. It is data, and never a template. */ -}}

{{- define "evenbench.labels" -}}
evenbench/launch: {{ toJson .Release.Name }}
{{- end }}

{{- define "evenbench.metadata" -}}
{{- $site := .Files.Get "site.yaml" | fromYaml -}}
name: {{ toJson .Release.Name }}
{{- with $site.namespace }}
namespace: {{ toJson . }}
{{- end }}
labels:
  {{- include "evenbench.labels" . | nindent 2 }}
{{- end }}

{{- /* The first pod's name in the cluster's DNS. */ -}}
{{- define "evenbench.leader" -}}
{{- $site := .Files.Get "site.yaml" | fromYaml -}}
{{ .Release.Name }}{{ if $site.jobset }}-n-0{{ end }}-0.{{ .Release.Name }}
{{- end }}

{{- /* A mapping's keys, one on a line. As JSON, so that text stays text. */ -}}
{{- define "evenbench.fields" -}}
{{- range $key, $value := . }}
{{ toJson $key }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{- /* The spec of the Job, alone or in a JobSet. */ -}}
{{- define "evenbench.job" -}}
{{- $site := .Files.Get "site.yaml" | fromYaml -}}
completionMode: Indexed
completions: {{ int .Values.nodes }}
parallelism: {{ int .Values.nodes }}
backoffLimitPerIndex: 0
maxFailedIndexes: 0
template:
  metadata:
    labels:
      {{- include "evenbench.labels" . | nindent 6 }}
      {{- include "evenbench.fields" $site.podLabels | indent 6 }}
    {{- include "evenbench.fields" $site.podMetadata | indent 4 }}
  spec:
    {{- if not $site.jobset }}
    subdomain: {{ toJson .Release.Name }}
    {{- end }}
    {{- include "evenbench.fields" $site.pod | indent 4 }}
    containers:
    - env:
      {{- range $site.env }}
      - {{ toJson . }}
      {{- end }}
      {{- range $site.settings }}
      - name: RECIPE_{{ upper . }}
        {{- /* Kubernetes would expand $(NAME). */}}
        value: {{ index $.Values.settings . | toString | replace "$" "$$" | toJson }}
      {{- end }}
      {{- if $site.jobset }}
      - name: RECIPE_JOBSET
        value: {{ toJson .Release.Name }}
      {{- end }}
      - name: RECIPE_LAUNCH
        valueFrom:
          fieldRef:
            {{- if $site.jobset }}
            fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
            {{- else }}
            fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            {{- end }}
      - name: RECIPE_JOB
        value: "{{ .Release.Name }}-$(RECIPE_LAUNCH)"
      - name: EVENBENCH_NODE
        valueFrom:
          fieldRef:
            fieldPath: spec.nodeName
      - name: EVENBENCH_LEADER
        value: {{ include "evenbench.leader" . | toJson }}
      {{- range $site.containerEnv }}
      - {{ toJson . }}
      {{- end }}
      - name: NNODES
        value: "{{ int .Values.nodes }}"
      {{- if not (hasKey $site.container "image") }}
      image: {{ .Values.image | toString | toJson }}
      {{- end }}
      {{- include "evenbench.fields" $site.container | indent 6 }}
    {{- range $site.sidecars }}
    - {{ toJson . }}
    {{- end }}
    volumes:
    - name: v0
      configMap:
        name: {{ toJson .Release.Name }}
    {{- range $site.volumes }}
    {{- if and $site.bucket (eq (dig "csi" "volumeAttributes" "bucketName" "" . | toString) $site.bucket) }}
    {{- $_ := set .csi.volumeAttributes "bucketName" (toString $.Values.bucket) }}
    {{- end }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
