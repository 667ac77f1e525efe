# Moves a self-managed Auto Scaling group to Spot, keeping one instance and a fifth of the rest
# on-demand. It blocks unless a termination handler runs, to drain the nodes that AWS takes back.
#   migrate apply plans/spot-scaling-group.yaml --var cluster=prod --var group=prod-workers
version: 1
name: spot-scaling-group
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  group: null
steps:
  - id: spot
    accept: ["drain.local-data:deployment/kube-system/*"]
    spotConversion:
      autoScalingGroup: "{{ vars.group }}"
      instanceTypes: [m5.large, m5a.large, m6i.large, m6a.large, m7i.large]
      onDemandBaseCapacity: 1
      onDemandPercentage: 20
