# Brings the AWS Load Balancer Controller back up, deletes an Ingress, and confirms that its load
# balancer, target groups and security group have gone.
#
#   migrate apply plans/retire-ingress.yaml --allow-irreversible retire \
#     --var cluster=prod-eu --var namespace=shop --var ingress=storefront
version: 1
name: retire-ingress
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  namespace: null
  ingress: null
  controllerReplicas: 2
steps:
  - id: controller
    patch:
      resource: deployment
      name: aws-load-balancer-controller
      namespace: kube-system
      merge: {spec: {replicas: "{{ vars.controllerReplicas }}"}}
  - id: retire
    needs: [controller]
    timeout: 15m
    ingressTeardown: {namespace: "{{ vars.namespace }}", name: "{{ vars.ingress }}"}
