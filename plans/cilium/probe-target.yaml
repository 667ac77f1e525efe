# A web server that only labelled pods may reach.
apiVersion: apps/v1
kind: Deployment
metadata: {name: migrate-target}
spec:
  selector:
    matchLabels: {app: migrate-target}
  template:
    metadata:
      labels: {app: migrate-target}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      containers:
        - name: server
          image: "{{ vars.probeImage }}"
          command: [sh, -c, "echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
          readinessProbe:
            tcpSocket: {port: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: migrate-target}
spec:
  selector: {app: migrate-target}
  ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: migrate-target}
spec:
  podSelector:
    matchLabels: {app: migrate-target}
  ingress:
    - from:
        - podSelector:
            matchLabels: {migrate-target: allowed}
