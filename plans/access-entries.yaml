# Gives every mapping in aws-auth an access entry. Both then work, and the entries come first.
#   migrate apply plans/access-entries.yaml --var cluster=prod --allow-irreversible move
# Once everyone has signed in that way, run it with mode=API to end aws-auth for good.
version: 1
name: access-entries
cluster:
  eks: "{{ vars.cluster }}"
vars:
  cluster: null
  mode: API_AND_CONFIG_MAP
steps:
  - id: move
    accessEntries:
      mode: "{{ vars.mode }}"
