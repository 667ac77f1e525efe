# Empties the nodes that have some labels, one at a time, and leaves them cordoned.
#   migrate apply plans/drain-nodes.yaml --var selector=eks.amazonaws.com/nodegroup=general
version: 1
name: drain-nodes
vars:
  selector: null
steps:
  - id: empty
    # Add-ons such as metrics-server keep only scratch files in their emptyDir volumes.
    accept: ["drain.local-data:deployment/kube-system/*"]
    drain:
      selector: "{{ vars.selector }}"
