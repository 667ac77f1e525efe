# Has `migrate scan --known` recognise the demo's component.
beacon:
  images: [beacon]
  chart: ./chart
  groups: [example.test]
