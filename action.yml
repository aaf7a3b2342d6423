name: certify
description: Prove GPU kernels correct, and report on the pull request what is proved and what changed.
branding:
  icon: check-circle
  color: green

inputs:
  paths:
    description: Kernel files and folders, one a line. By default, those of [tool.certify] in pyproject.toml.
    default: ""
  args:
    description: More flags for `certify check`, split at white space.
    default: ""
  working-directory:
    description: The folder to run in.
    default: "."
  baseline:
    description: On a pull request, check the base commit too and report what changed.
    default: "true"
  comment:
    description: Keep the report in one comment on the pull request. Needs write permission for pull-requests.
    default: "true"
  sarif:
    description: >-
      Upload the findings to code scanning. Needs write permission for security-events, and in a private repository
      read permission for actions and contents.
    default: "false"
  fail-on:
    description: >-
      What fails the job, of refuted, unknown, weakened, changed, removed and unchecked. weakened takes in removed.
      Bad input always fails it.
    default: refuted unknown
  name:
    description: Names the artifact, the comment and the code-scanning category. Each use in a workflow needs its own.
    default: certify
  extras:
    description: The extras to install. `cuda` brings NVRTC, which only CUDA files need, and only without nvcc.
    default: cuda
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}

outputs:
  status:
    description: The exit status of `certify check`.
    value: ${{ steps.check.outputs.status }}
  reports:
    description: The folder with report.md, report.json, report.sarif and report.html.
    value: ${{ steps.check.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      name: Install certify
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/certify-venv"
        "$RUNNER_TEMP/certify-venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    - id: check
      name: Check the kernels
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
        BASE: ${{ inputs.baseline == 'true' && github.event.pull_request.base.sha || '' }}
      run: |
        out=$(mktemp -d "$RUNNER_TEMP/certify-XXXXXX")
        read -rd '' -a flags <<<"$ARGS" || true
        check=("$RUNNER_TEMP/certify-venv/bin/certify" check --no-library "${flags[@]}")
        paths=()
        while IFS= read -r path; do [ -z "$path" ] || paths+=("$path"); done <<<"$PATHS"

        # The log quotes the pull request's files, which must not be taken for workflow commands.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        trap 'echo "::$pause::"' EXIT

        baseline() {
          # A pull request is checked as merged into the tip of its base branch, which base.sha can lag.
          # The parents are read from the commit itself, since a shallow checkout hides them from rev-parse.
          head=$(git rev-parse HEAD) && prefix=$(git rev-parse --show-prefix) || return
          mapfile -t parents < <(git cat-file commit HEAD | sed -n '1,/^$/s/^parent //p')
          if [[ ${#parents[@]} = 2 && "$head ${parents[0]}" = *"$GITHUB_SHA"* ]]; then BASE=${parents[0]}; fi
          git cat-file -e "$BASE^{commit}" 2>/dev/null || git fetch --quiet --no-tags --depth=1 origin "$BASE" || return
          git worktree add --quiet --detach "$out/base" "$BASE" || return

          # Where the workflow names a path that is new, its kernels may come from files that are gone.
          earlier=() gone=()
          for path in "${paths[@]}"; do
            if [[ $path = /* || -e "$out/base/$prefix$path" ]]; then earlier+=("$path"); continue; fi
            mapfile -d '' gone < <(git diff -z --name-only --relative --no-renames --diff-filter=D "$BASE" HEAD -- \
              '*.sm86' '*.ptx' '*.cu' '*.cuh' '*.cubin')
            [ ${#gone[@]} != 0 ] || earlier+=("$path")
          done
          earlier+=("${gone[@]}")
          (cd "$out/base/$prefix" && "${check[@]}" --format json -o "$out/baseline.json" -- "${earlier[@]}")
          git worktree remove --force "$out/base"
        }
        if [ -n "$BASE" ]; then
          baseline || true
          if [ -f "$out/baseline.json" ]; then
            check+=(--baseline "$out/baseline.json")
          else
            printf '%s\n\n' "*The base commit could not be checked, so there is no baseline.*" >"$out/notice"
          fi
        fi

        status=0
        "${check[@]}" --format text --save markdown="$out/report.md" --save json="$out/report.json" \
          --save sarif="$out/report.sarif" --save html="$out/report.html" -- "${paths[@]}" || status=$?
        if [ ! -f "$out/report.md" ]; then
          echo "## certify: no kernel was checked; the job's log says why" >"$out/report.md"
        elif [ -f "$out/notice" ]; then
          { echo; cat "$out/notice"; } >>"$out/report.md"
        fi
        cat "$out/report.md" >>"$GITHUB_STEP_SUMMARY"
        printf 'status=%s\nreports=%s\n' "$status" "$out" >>"$GITHUB_OUTPUT"
        [ ! -f "$out/report.sarif" ] || echo "sarif=$out/report.sarif" >>"$GITHUB_OUTPUT"

    - id: comment
      name: Comment on the pull request
      if: inputs.comment == 'true' && github.event.pull_request.number
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NUMBER: ${{ github.event.pull_request.number }}
        REPORTS: ${{ steps.check.outputs.reports }}
        MARKER: <!-- certify report ${{ inputs.name }} -->
      run: |
        { echo "$MARKER"; cat "$REPORTS/report.md"; } >"$REPORTS/comment"
        issues="repos/$GITHUB_REPOSITORY/issues"
        post() {
          ids=$(gh api --paginate "$issues/$NUMBER/comments" \
            --jq '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARKER))) | .id') || return
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "$issues/comments/${ids##*$'\n'}" --field body=@"$REPORTS/comment"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@"$REPORTS/comment"
          fi
        }
        post || echo "::warning::certify could not comment, as on a pull request from a fork. See the job's summary."

    - uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.check.outputs.reports }}/report.*

    - if: inputs.sarif == 'true' && steps.check.outputs.sarif
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ steps.check.outputs.sarif }}
        category: ${{ inputs.name }}

    - id: verdict
      name: Pass or fail
      shell: python
      env:
        STATUS: ${{ steps.check.outputs.status }}
        REPORTS: ${{ steps.check.outputs.reports }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        import json, os, pathlib, sys

        file = pathlib.Path(os.environ["REPORTS"], "report.json")
        if os.environ["STATUS"] not in ("0", "1", "3") or not file.exists():
            sys.exit("certify could not check every input")
        report = json.loads(file.read_text())
        changes = report.get("changes", {}).get("kernels", [])
        seen = {kernel["verdict"] for kernel in report["kernels"]}
        seen |= {amendment["effect"] for change in changes for amendment in change["contract"]}
        seen |= {"removed" for change in changes if change["after"] is None}
        # A kernel that promises less under another name may be another kernel.
        renamed = [change for change in changes if change.get("formerly", change)["name"] != change["name"]]
        seen |= {"removed" for change in renamed for a in change["contract"] if a["effect"] == "weakened"}
        seen |= {"unchecked" for _ in report["unchecked"]}
        fatal = set(os.environ["FAIL_ON"].replace(",", " ").split())
        if strange := fatal - {"refuted", "unknown", "weakened", "changed", "removed", "unchecked"}:
            sys.exit(f"fail-on does not take {', '.join(sorted(strange))}")
        if "weakened" in fatal:  # Nothing is weaker than no contract at all.
            fatal.add("removed")
        if file.with_name("notice").exists():
            print("::warning::certify has no baseline, so it cannot tell whether a contract was weakened.")
        if passed := seen & {"weakened", "changed", "removed"} - fatal:
            print(f"::warning::certify lets this pass: {', '.join(sorted(passed))}. See the job's summary.")
        if seen & fatal:
            sys.exit(f"certify fails this job: {', '.join(sorted(seen & fatal))}")
