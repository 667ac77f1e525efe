# For after adopt-beacon.yaml. It needs a repository that has the chart:
#   migrate plan plans/hand-over-beacon.yaml --var repo=https://charts.example.test
version: 1
name: hand-over-beacon
description: Move the beacon from Helm to Argo CD
vars:
  repo: null
steps:
  - id: hand-over
    argocdHandover:
      release: beacon
      namespace: beacon
      repo: "{{ vars.repo }}"
