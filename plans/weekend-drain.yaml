# Empties a node group over as many weekend nights as that takes. Run it every hour:
#   migrate apply plans/weekend-drain.yaml --yes --var nodegroup=general
version: 1
name: weekend-drain
window: {days: [sat, sun], start: "01:00", end: "05:00", timezone: Europe/Dublin}
vars:
  nodegroup: null
steps:
  - id: go-ahead
    approval: {message: Check that the other node groups have room}
  - id: empty
    needs: [go-ahead]
    drain:
      selector: "eks.amazonaws.com/nodegroup={{ vars.nodegroup }}"
