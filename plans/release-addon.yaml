# Takes CoreDNS from EKS, and then changes a field that the add-on kept.
# To go on to Helm instead, let `migrate scan --eks NAME --draft DIR` write the plan.
version: 1
name: release-addon
description: Manage CoreDNS without its EKS add-on
cluster: {eks: lab}
steps:
  - id: release
    addonRelease: {addon: coredns}
  - id: scale
    needs: [release]
    patch:
      resource: deployment
      namespace: kube-system
      name: coredns
      merge: {spec: {replicas: 3}}
