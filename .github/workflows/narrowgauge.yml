# Runs the whole pipeline again, and judges it against the metrics committed on the base branch.
name: narrowgauge

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  compare:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the baseline is read from history

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install
        run: python -m pip install --requirement ci-requirements.txt

      - name: Get the data that `dvc add` tracks
        id: data
        env:
          # The text of a .dvc/config.local, if the remote needs credentials.
          DVC_CONFIG_LOCAL: ${{ secrets.DVC_CONFIG_LOCAL }}
        run: |
          printf '%s\n' "$DVC_CONFIG_LOCAL" > .dvc/config.local
          git ls-files -z '*.dvc' | xargs -0 --no-run-if-empty dvc pull

      - name: Reproduce
        # With --force, every figure is measured here, and none is taken from git or a cache. This
        # runner has no route to a device, so a device's figures are attached ones, or are pulled.
        run: |
          if [ -d measurements ]; then
            export NARROWGAUGE_OFFLINE=1
            echo NARROWGAUGE_OFFLINE=1 >> "${GITHUB_ENV:-/dev/null}"
            dvc repro --force
          elif grep -qs '"device":' metrics/engines.json; then
            dvc pull || echo "What could not be pulled is made again, which needs the device."
            dvc repro
          else
            dvc repro --force
          fi

      - name: Compare
        env:
          BASELINE: ${{ github.event.pull_request.base.sha || 'HEAD' }}
        run: narrowgauge compare "$BASELINE" --format markdown | tee verdict.md "$GITHUB_STEP_SUMMARY"

      - name: Say why there is no verdict
        if: failure() && steps.data.outcome == 'failure'
        run: |
          tee verdict.md "$GITHUB_STEP_SUMMARY" <<'END'
          ### No verdict: the data could not be pulled

          A pull request from a fork gets no secrets, so it cannot reach a private remote. Review it,
          and push it to a branch of this repository. Otherwise, check the secret DVC_CONFIG_LOCAL.
          END

      - name: Post the verdict
        # A pull request from a fork may not comment. Its verdict is in the run's summary.
        if: >-
          !cancelled() && hashFiles('verdict.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        # A repository may have several projects, and each renews only its own comment.
        run: |
          export MARK="<!-- $GITHUB_WORKFLOW -->"
          printf '\n%s\n' "$MARK" >> verdict.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          own='.[] | select(.user.type == "Bot" and (.body | contains(env.MARK))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$own" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --method PATCH "$issues/comments/$id" --field body=@verdict.md --silent
          else
            gh pr comment "$NUMBER" --body-file verdict.md
          fi

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            report/index.html
            metrics/
