# Previews a plan on each pull request, and applies it on main. The runner is one of your own, with
# migrate, Helm and an AWS role, because the state directory has to outlast the job.
name: migrate
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "0 * * * *" # carries a paused run on
concurrency: migrate
env:
  PLAN: plans/cluster.yaml
  MIGRATE_STATE_DIR: /var/lib/migrate/cluster
  MIGRATE_KEY_DIR: /var/lib/migrate/keys
jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: migrate plan "$PLAN" -o markdown >>"$GITHUB_STEP_SUMMARY"
  apply:
    if: github.event_name != 'pull_request'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Apply; paused and locked are not failures
        run: migrate apply "$PLAN" --yes --keep 30 || case $? in 3 | 4) ;; *) exit 1 ;; esac
      - if: always()
        run: migrate report --out report.html
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: report, path: report.html}
