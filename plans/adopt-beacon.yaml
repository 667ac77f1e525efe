# Makes the demo's component a Helm release. beacon/by-hand.yaml is what it expects to find.
version: 1
name: adopt-beacon
description: Move the hand-installed beacon to Helm
vars:
  logLevel: info
steps:
  - id: save
    backup:
      resources: ["*.example.test"]
  - id: adopt
    needs: [save]
    timeout: 5m
    helmAdopt:
      release: beacon
      namespace: beacon
      chart: beacon/chart
      replaceWorkloads: true # the chart selects its pods by another label
      values:
        logLevel: "{{ vars.logLevel }}"
  - id: nothing-lost
    needs: [adopt]
    verifyBackup: {backup: save}
