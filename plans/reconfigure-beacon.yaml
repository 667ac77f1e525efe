# Stops the beacon, swaps its settings, and starts it again. Applying it twice stops it once.
version: 1
name: reconfigure-beacon
vars:
  replicas: 2
  retire: [west]
steps:
  - id: stop
    patch: {resource: deploy, name: beacon, namespace: beacon, merge: {spec: {replicas: 0}}}
  - id: stopped
    needs: [stop]
    wait: {resource: deploy, name: beacon, namespace: beacon, for: rollout}
  - id: settings
    needs: [stopped]
    manifest:
      namespace: beacon
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: beacon}, data: {interval: 10s}}
  - id: retire
    needs: [stopped]
    forEach: "{{ vars.retire }}"
    delete: {resource: beacons.example.test, name: "{{ item }}", namespace: beacon}
  - id: start
    needs: [settings, retire]
    patch:
      resource: deploy
      name: beacon
      namespace: beacon
      merge: {spec: {replicas: "{{ vars.replicas }}"}}
  - id: started
    needs: [start]
    timeout: 3m
    wait: {resource: deploy, name: beacon, namespace: beacon, for: rollout}
