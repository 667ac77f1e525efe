# Replaces a managed node group with a Spot group, and leaves the old one at zero for a rollback.
#   migrate apply plans/spot-nodegroup.yaml --var cluster=prod --var nodegroup=general
# To delete the old group later, add `--var deleteOld=true --allow-irreversible spot`.
version: 1
name: spot-nodegroup
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  nodegroup: null
  instanceTypes: [m5.large, m5a.large, m6i.large, m6a.large, m7i.large]
  deleteOld: false
steps:
  - id: spot
    accept: ["drain.local-data:deployment/kube-system/*"]
    spotConversion:
      nodegroup: "{{ vars.nodegroup }}"
      instanceTypes: "{{ vars.instanceTypes }}"
      deleteOld: "{{ vars.deleteOld }}"
