apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: beacons.example.test
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Beacon, plural: beacons, singular: beacon, shortNames: [bcn]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                range: {type: integer}
                channels: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                phase: {type: string}
