# Applied under the field manager of EKS, as an add-on is.
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  replicas: 2
  selector: {matchLabels: {app: coredns}}
  template:
    metadata: {labels: {app: coredns}}
    spec:
      containers:
        - name: coredns
          image: example.test/eks/coredns:v1.11.4-eksbuild.2
