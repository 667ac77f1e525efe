apiVersion: v1
kind: Namespace
metadata: {name: beacon}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: beacon, namespace: beacon}
data: {logLevel: info, interval: 30s}
---
apiVersion: v1
kind: Service
metadata: {name: beacon, namespace: beacon}
spec:
  selector: {k8s-app: beacon}
  ports: [{name: http, port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: beacon, namespace: beacon}
spec:
  replicas: 2
  selector:
    matchLabels: {k8s-app: beacon}
  template:
    metadata:
      labels: {k8s-app: beacon}
    spec:
      containers:
        - name: beacon
          image: example.test/beacon:1.0
          envFrom: [{configMapRef: {name: beacon}}]
---
apiVersion: example.test/v1
kind: Beacon
metadata: {name: main, namespace: beacon}
spec: {range: 5}
---
apiVersion: example.test/v1
kind: Beacon
metadata: {name: east, namespace: beacon}
spec: {range: 12, channels: [a, b]}
---
apiVersion: example.test/v1
kind: Beacon
metadata: {name: west, namespace: beacon}
spec: {range: 7}
