# Moves Ingresses from the kubernetes.io/ingress.class annotation to spec.ingressClassName. It
# blocks rather than replace a load balancer.
#
#   migrate apply plans/ingress-class.yaml --var namespace=shop --var selector=app=storefront
version: 1
name: ingress-class
vars:
  namespace: null
  selector: null
steps:
  - id: class
    ingressClass: {namespace: "{{ vars.namespace }}", selector: "{{ vars.selector }}", class: alb}
