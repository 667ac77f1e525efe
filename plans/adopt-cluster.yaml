# The whole mission on the demo's cluster: from a hand-installed component to Helm and Argo CD, a
# new role in aws-auth, a setting that reaches its pods, Spot nodes, and one load balancer fewer.
#   migrate plan plans/adopt-cluster.yaml --var cluster=lab --var repo=https://charts.example.test
version: 1
name: adopt-cluster
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  repo: null # where the beacon's chart is
  logLevel: info
steps:
  - id: save
    backup: {resources: ["*.example.test"]}
  - id: adopt
    needs: [save]
    helmAdopt:
      release: beacon
      namespace: beacon
      repo: "{{ vars.repo }}"
      chart: beacon
      version: 1.0.0
      replaceWorkloads: true # the chart selects its pods by another label
      values: {logLevel: "{{ vars.logLevel }}"}
  - id: hand-over
    needs: [adopt]
    argocdHandover: {release: beacon, namespace: beacon}
  - id: nothing-lost
    needs: [hand-over]
    verifyBackup: {backup: save}

  - id: let-ci-in
    awsAuth:
      mapRoles:
        - rolearn: arn:aws:iam::111122223333:role/ci
          username: "ci:{{SessionName}}"
          groups: [deployers]

  - id: settings
    patch: {resource: configmap, name: checkout, namespace: shop, merge: {data: {currency: EUR}}}
  - id: roll
    needs: [settings]
    configRollout: {namespace: shop, workloads: [deployment/checkout]}

  # As it is, this budget would let no pod leave its node.
  - id: relax
    patch: {resource: pdb, name: checkout, namespace: shop, merge: {spec: {minAvailable: 1}}}
  - id: spot
    needs: [nothing-lost, roll, relax]
    spotConversion:
      nodegroup: general
      instanceTypes: [m5.large, m5a.large, m6i.large]

  # Without its controller, the Ingress would hang in deletion and its load balancer stay.
  - id: controller
    needs: [spot]
    patch:
      resource: deployment
      name: aws-load-balancer-controller
      namespace: kube-system
      merge: {spec: {replicas: 2}}
  - id: retire
    needs: [controller]
    ingressTeardown: {namespace: shop, name: storefront}
