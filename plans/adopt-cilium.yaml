# The whole checklist for moving a hand-installed Cilium to Helm. Start with
#   migrate plan plans/adopt-cilium.yaml --var installedVersion=1.17 --suggest-values kept.yaml
# and copy what it suggests into cilium/values.yaml until no blocker is left.
# With `--var handOverTo=argocd` or `flux`, the release then goes to that tool.
version: 1
name: adopt-cilium
description: Move the hand-installed CNI to Helm, and from there to Git
vars:
  chartVersion: "1.18.6"
  installedVersion: "1.18" # the minor version that was first installed here
  repo: https://helm.cilium.io
  namespace: kube-system
  staleOverrides: [] # names of CiliumNodeConfigs to remove first
  probeImage: busybox:1.37
  probeNamespace: default
  egressUrl: http://example.com
  handOverTo: helm # or argocd, or flux
  argocdNamespace: argocd
  fluxNamespace: flux-system
steps:
  - id: save-config
    backup:
      resources: [configmaps, daemonsets, deployments]
      namespace: "{{ vars.namespace }}"
  - id: save-overrides
    backup: {resources: [ciliumnodeconfigs.cilium.io]}
  - id: cni-files
    probe:
      image: "{{ vars.probeImage }}"
      namespace: "{{ vars.namespace }}"
      everyNode: true
      nodeSelector: {kubernetes.io/os: linux}
      hostPaths: [/opt/cni/bin]
      command: [sh, -c, "ls /opt/cni/bin; test -x /opt/cni/bin/cilium-cni"]

  - id: remove-override
    needs: [save-config, save-overrides, cni-files]
    forEach: "{{ vars.staleOverrides }}"
    delete:
      resource: ciliumnodeconfigs.cilium.io
      name: "{{ item }}"
      namespace: "{{ vars.namespace }}"
  # After the overrides have gone, so that the check below does not miss them.
  - id: save-resources
    needs: [remove-override]
    backup:
      resources: ["*.cilium.io"]
      exclude: [ciliumendpoints, ciliumendpointslices, ciliumidentities, ciliumnodes] # these churn

  - id: adopt
    needs: [save-resources]
    timeout: 30m
    helmAdopt:
      release: cilium
      namespace: "{{ vars.namespace }}"
      repo: "{{ vars.repo }}"
      chart: cilium
      version: "{{ vars.chartVersion }}"
      valuesFiles: [cilium/values.yaml]
      values:
        upgradeCompatibility: "{{ vars.installedVersion }}"
  - id: nothing-lost
    needs: [adopt]
    verifyBackup: {backup: save-resources}

  - id: target
    needs: [nothing-lost]
    manifest:
      templates: [cilium/probe-target.yaml]
      namespace: "{{ vars.probeNamespace }}"
  - id: target-ready
    needs: [target]
    wait: {resource: deployment, name: migrate-target, namespace: "{{ vars.probeNamespace }}", for: rollout}
  - id: pod-to-pod
    needs: [target-ready]
    probe:
      image: "{{ vars.probeImage }}"
      namespace: "{{ vars.probeNamespace }}"
      everyNode: true
      nodeSelector: {kubernetes.io/os: linux}
      labels: {migrate-target: allowed}
      command: [timeout, 10, wget, -qO-, "http://migrate-target:8080"]
  # The same request without the label. It follows the one above, so a failure here is the policy's.
  - id: policy
    needs: [pod-to-pod]
    probe:
      expect: failure
      image: "{{ vars.probeImage }}"
      namespace: "{{ vars.probeNamespace }}"
      command: [sh, -c, "timeout 10 wget -qO- http://migrate-target:8080 || exit 1"]
  - id: egress
    needs: [nothing-lost]
    probe:
      image: "{{ vars.probeImage }}"
      namespace: "{{ vars.probeNamespace }}"
      everyNode: true
      nodeSelector: {kubernetes.io/os: linux}
      command: [timeout, 10, wget, -qO/dev/null, "{{ vars.egressUrl }}"]
  - id: remove-target
    needs: [policy]
    forEach: [deployment, service, networkpolicy]
    delete: {resource: "{{ item }}", name: migrate-target, namespace: "{{ vars.probeNamespace }}"}

  # Only a network that has passed every check is handed over.
  - id: to-argocd
    needs: [remove-target, egress]
    when: "{{ vars.handOverTo == 'argocd' }}"
    argocdHandover:
      release: cilium
      namespace: "{{ vars.namespace }}"
      argocdNamespace: "{{ vars.argocdNamespace }}"
      allowRepo: true
      syncWave: -10 # before whatever needs a network
      writeTo: cilium/application.yaml
  - id: to-flux
    needs: [remove-target, egress]
    when: "{{ vars.handOverTo == 'flux' }}"
    fluxHandover:
      release: cilium
      namespace: "{{ vars.namespace }}"
      fluxNamespace: "{{ vars.fluxNamespace }}"
      writeTo: cilium/helmrelease.yaml
