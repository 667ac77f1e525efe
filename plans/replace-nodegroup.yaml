# Moves a managed node group to Amazon Linux 2023 and to the control plane's version. The old group
# is left at zero for a rollback.
#   migrate apply plans/replace-nodegroup.yaml --var cluster=prod --var nodegroup=general --var version=1.34
version: 1
name: replace-nodegroup
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  nodegroup: null
  version: null
steps:
  - id: replace
    nodegroupReplace:
      nodegroup: "{{ vars.nodegroup }}"
      newNodegroup: "{{ vars.nodegroup }}-al2023"
      amiType: AL2023_x86_64_STANDARD
      version: "{{ vars.version | str }}"
      surge: true
