# The components that `migrate scan` recognises. docs/scan.md explains each field.
argo-cd:
  images: [argocd]
  repo: https://argoproj.github.io/argo-helm
  chart: argo-cd
aws-ebs-csi-driver:
  images: [aws-ebs-csi-driver]
  repo: https://kubernetes-sigs.github.io/aws-ebs-csi-driver
  chart: aws-ebs-csi-driver
aws-load-balancer-controller:
  images: [aws-load-balancer-controller, aws-alb-ingress-controller]
  repo: https://aws.github.io/eks-charts
  chart: aws-load-balancer-controller
  groups: [elbv2.k8s.aws]
aws-vpc-cni:
  images: [amazon-k8s-cni]
  repo: https://aws.github.io/eks-charts
  chart: aws-vpc-cni
  groups: [crd.k8s.amazonaws.com]
cert-manager:
  images: [cert-manager-controller]
  companions: [cert-manager-cainjector, cert-manager-webhook]
  repo: https://charts.jetstack.io
  chart: cert-manager
  numbering: tag
  groups: [cert-manager.io]
  churn: [certificaterequests, orders, challenges]
cilium:
  images: [cilium]
  companions: ["cilium/operator*", cilium-envoy, hubble-relay, hubble-ui, clustermesh-apiserver]
  repo: https://helm.cilium.io
  chart: cilium
  numbering: bare
  groups: [cilium.io]
  churn: [ciliumendpoints, ciliumendpointslices, ciliumidentities, ciliumnodes]
  values:
    - {key: upgradeCompatibility, var: installedVersion, about: "the minor version that was first installed here, such as 1.16"}
cluster-autoscaler:
  images: [cluster-autoscaler]
  repo: https://kubernetes.github.io/autoscaler
  chart: cluster-autoscaler
coredns:
  images: [coredns]
  repo: https://coredns.github.io/helm
  chart: coredns
external-dns:
  images: [external-dns]
  repo: https://kubernetes-sigs.github.io/external-dns
  chart: external-dns
  groups: [externaldns.k8s.io]
ingress-nginx:
  images: [ingress-nginx/controller, ingress-nginx/controller-chroot]
  repo: https://kubernetes.github.io/ingress-nginx
  chart: ingress-nginx
karpenter:
  images: [karpenter/controller]
  repo: oci://public.ecr.aws/karpenter
  chart: karpenter
  numbering: tag
  groups: [karpenter.sh, karpenter.k8s.aws]
  churn: [nodeclaims]
metrics-server:
  images: [metrics-server]
  repo: https://kubernetes-sigs.github.io/metrics-server
  chart: metrics-server
