#!/usr/bin/env bash
# Runs the diff and writes the job's summary. The exit status is an output, so that the comment is still written.
set -euo pipefail

evenbench="$RUNNER_TEMP/evenbench/tool/bin/evenbench"
work=$(mktemp -d "$RUNNER_TEMP/evenbench/diff-XXXXXX")
export EVENBENCH_HOME="$RUNNER_TEMP/evenbench/home"

# Contenders get no token, and not the files by which a step changes the later ones.
hidden=()
for name in GITHUB_TOKEN GH_TOKEN GITHUB_ENV GITHUB_PATH GITHUB_OUTPUT GITHUB_STATE GITHUB_STEP_SUMMARY "${!ACTIONS_@}"; do
    hidden+=(-u "$name")
done
read -r -d '' -a arguments <<<"$DIFF_ARGUMENTS" || true

status=0
env "${hidden[@]}" "$evenbench" diff "$DIFF_BASE" "${arguments[@]}" --out "$work/run" -- "$DIFF_COMMAND" 2>&1 |
    tee "$work/log" || status=$?

if [ -f "$work/run/results.json" ]; then
    "$evenbench" report "$work/run" --format md >"$work/summary.md" || true
fi
if [ ! -s "$work/summary.md" ]; then
    { printf '**No verdict: evenbench could not compare the two versions.**\n\n'; tail -n 10 "$work/log" | sed 's/^/    /'; } >"$work/summary.md"
fi
cat "$work/summary.md" >>"$GITHUB_STEP_SUMMARY"
printf 'exit-status=%s\nrun=%s\nsummary=%s\n' "$status" "$work/run" "$work/summary.md" >>"$GITHUB_OUTPUT"
