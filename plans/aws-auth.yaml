# Lets a CI role deploy, and keeps whatever else is in aws-auth. It needs no AWS access.
#   migrate plan plans/aws-auth.yaml --var role=arn:aws:iam::111122223333:role/ci
version: 1
name: aws-auth
vars:
  role: null
  namespace: default
steps:
  - id: rights
    manifest:
      namespace: "{{ vars.namespace }}"
      objects:
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata: {name: deployers}
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
          subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: deployers}]
  - id: map
    needs: [rights]
    awsAuth:
      mapRoles:
        - rolearn: "{{ vars.role }}"
          username: "ci:{{SessionName}}"
          groups: [deployers]
