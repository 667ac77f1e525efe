# Changes a setting, and restarts the workloads that read it. Rolling back restores the setting
# first, so the pods that come back run the old one.
#
#   migrate apply plans/roll-config.yaml --var interval=10s
version: 1
name: roll-config
vars:
  interval: null
steps:
  # Records what the pods run today, so that being checksummed for the first time restarts nothing.
  - id: baseline
    configRollout: {namespace: beacon, workloads: [deployment/beacon], baseline: true}
  - id: settings
    needs: [baseline]
    patch:
      resource: configmap
      name: beacon
      namespace: beacon
      merge: {data: {interval: "{{ vars.interval | str }}"}}
  - id: roll
    needs: [settings]
    timeout: 5m
    configRollout: {namespace: beacon, workloads: [deployment/beacon]}
