apiVersion: v1
kind: ConfigMap
metadata:
  name: beacon
data:
  logLevel: {{ .Values.logLevel | quote }}
  interval: {{ .Values.interval | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: beacon
spec:
  selector: {app: beacon}
  ports: [{name: http, port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: beacon
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: beacon}
  template:
    metadata:
      labels: {app: beacon}
    spec:
      containers:
        - name: beacon
          image: {{ .Values.image | quote }}
          envFrom: [{configMapRef: {name: beacon}}]
---
apiVersion: example.test/v1
kind: Beacon
metadata:
  name: main
spec:
  range: {{ .Values.range }}
