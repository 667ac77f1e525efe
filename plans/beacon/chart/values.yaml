image: example.test/beacon:1.0
replicas: 2
logLevel: info
interval: 30s
range: 5
