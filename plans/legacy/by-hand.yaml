# What years of runbooks leave behind. scripts/demo-legacy applies it, and adds the rest.
apiVersion: v1
kind: ConfigMap
metadata: {name: aws-auth, namespace: kube-system}
data:
  mapRoles: |
    - rolearn: arn:aws:iam::111122223333:role/nodes
      username: system:node:{{EC2PrivateDNSName}}
      groups: [system:bootstrappers, system:nodes]
    - rolearn: arn:aws:iam::111122223333:role/ops
      username: ops
      groups: [system:masters]
    - rolearn: arn:aws:iam::111122223333:role/teams/payments
      username: payments
      groups: [payments]
    - rolearn: arn:aws:iam::111122223333:role/ops
      username: ops
      groups: [viewers]
  mapUser: |
    - userarn: arn:aws:iam::111122223333:user/break-glass
      groups: [system:masters]
---
# Scaled down during an incident, and never scaled up.
apiVersion: apps/v1
kind: Deployment
metadata: {name: aws-load-balancer-controller, namespace: kube-system}
spec:
  replicas: 0
  selector: {matchLabels: {app: aws-load-balancer-controller}}
  template:
    metadata: {labels: {app: aws-load-balancer-controller}}
    spec:
      containers:
        - name: aws-load-balancer-controller
          image: example.test/eks/aws-load-balancer-controller:v2.13.4
          args: [--cluster-name=lab]
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: checkout, namespace: shop}
data: {currency: GBP}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
        - name: checkout
          image: example.test/checkout:4.2
          envFrom: [{configMapRef: {name: checkout}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: checkout, namespace: shop}
spec:
  minAvailable: 2
  selector: {matchLabels: {app: checkout}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: storefront
  namespace: shop
  annotations: {kubernetes.io/ingress.class: alb}
spec:
  defaultBackend: {service: {name: checkout, port: {number: 80}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: retired}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: old-shop
  namespace: retired
  annotations: {kubernetes.io/ingress.class: alb}
  finalizers: [ingress.k8s.aws/resources]
spec:
  defaultBackend: {service: {name: old-shop, port: {number: 80}}}
