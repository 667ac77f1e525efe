# Previews a plan on each pull request, applies it on main, and rolls it back on request. Every
# runner is thrown away: the state is in a bucket, and the logins come from OIDC.
#
# It takes these repository variables. docs/pipelines.md has the two roles.
#   MIGRATE_STATE                s3://BUCKET/PREFIX
#   MIGRATE_GIT, MIGRATE_COMMIT  where migrate is built from
#   AWS_REGION, REVIEW_ROLE, APPLY_ROLE
name: migrate
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "0 * * * *" # carries a paused or interrupted run on
  workflow_dispatch:
    inputs:
      command:
        type: choice
        options: [apply, rollback]
permissions: {}
defaults:
  run:
    shell: bash
env:
  PLAN: plans/cluster.yaml # it names its cluster with `cluster.eks`
  MIGRATE_STATE: ${{ vars.MIGRATE_STATE }}
jobs:
  preview:
    # A fork gets no OIDC token.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions: {contents: read, id-token: write, pull-requests: write}
    steps:
      - &checkout
        uses: actions/checkout@v4
        with: {persist-credentials: false}
      - &cache
        id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/migrate
          key: migrate-${{ runner.arch }}-${{ vars.MIGRATE_COMMIT }}
      - &install
        id: install
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          GIT: ${{ vars.MIGRATE_GIT }}
          COMMIT: ${{ vars.MIGRATE_COMMIT }}
        run: cargo install --locked --git "$GIT" --rev "$COMMIT" eks-migrate
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.REVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - id: preview
        run: migrate plan "$PLAN" --read-only -o markdown | tee preview.md >>"$GITHUB_STEP_SUMMARY"
      - id: comment
        if: ${{ !cancelled() && hashFiles('preview.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          [ -s preview.md ] || echo "The preview has failed; its log says why." >preview.md
          head -c 60000 preview.md | gh pr comment "$NUMBER" --edit-last --create-if-none --body-file -
  change:
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    environment: production
    # A job that waits is dropped for the next of its group, so the hourly one has its own.
    concurrency: migrate-${{ github.event_name }}
    permissions: {contents: read, id-token: write}
    steps:
      - *checkout
      - *cache
      - *install
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.APPLY_ROLE }}
          role-duration-seconds: 21600 # as long as a job may take
          aws-region: ${{ vars.AWS_REGION }}
      - id: apply
        if: inputs.command != 'rollback'
        run: |
          if [ "$GITHUB_EVENT_NAME" != schedule ]; then
            # Paused is no failure. The Lease of a runner that was lost expires within the timeout.
            migrate apply "$PLAN" --yes --keep 30 --lock-timeout 10m || [ $? = 3 ]
            exit
          fi
          latest=$(migrate history "$PLAN" -o json | jq -r '[.runs[]] | max_by(.updated) | .status')
          if [[ $latest == *roll* ]]; then
            echo "Someone has rolled back, so only a push or a person applies again."
          else
            migrate apply "$PLAN" --yes --keep 30 || [[ $? == [34] ]]
          fi
      - id: rollback
        if: inputs.command == 'rollback'
        run: migrate rollback "$PLAN" --yes --lock-timeout 10m
      - id: report
        if: ${{ !cancelled() }}
        continue-on-error: true
        run: migrate report --out report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: report, path: report.html, if-no-files-found: ignore}
