# shellcheck shell=bash
# Sourced by the tests and the demo, so that neither can reach a real cluster or account.
for name in $(compgen -e); do
  case $name in AWS_* | HELM_* | KUBE* | MIGRATE_*) unset "$name" ;; esac
done
export AWS_EC2_METADATA_DISABLED=true KUBECONFIG=/nonexistent
export NO_PROXY="127.0.0.1${NO_PROXY:+,$NO_PROXY}"
