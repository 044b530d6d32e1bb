name: evenbench diff
description: Fail a pull request that makes a command slower, hungrier or different, and say why
inputs:
  command:
    description: A shell line, such as `python train.py`, or the path of a study file
    required: true
  base:
    description: The version to compare with. By default, the commit that the pull request is merged onto
    default: HEAD^1
  arguments:
    description: Further flags of `evenbench diff`, split at spaces, such as `--threshold 5% --budget 3m`
    default: ""
  working-directory:
    description: Where the command runs
    default: .
  name:
    description: Tells this comment from those of other jobs. By default, the job's id
    default: ""
  allow-undecided:
    description: With `true`, the job passes when the budget ends undecided
    default: "false"
  token:
    description: The workflow's token or an app's, for the comment. Empty for no comment
    default: ${{ github.token }}
outputs:
  exit-status:
    description: 0 for a pass, 1 for a regression, 2 for bad input and 3 for undecided
    value: ${{ steps.diff.outputs.exit-status }}
  run:
    description: The run's folder, to upload
    value: ${{ steps.diff.outputs.run }}
runs:
  using: composite
  steps:
    - name: Refuse events that give a stranger's code the repository's secrets
      if: github.event_name == 'pull_request_target' || github.event_name == 'workflow_run'
      shell: bash
      run: |
        echo "::error::This action runs the pull request's code. Use it on pull_request."
        exit 2
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0
        submodules: recursive
        clean: false
        persist-credentials: false
    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: |
          ${{ runner.temp }}/evenbench/home/envs
          ${{ runner.temp }}/evenbench/home/locks
        key: evenbench-${{ runner.os }}-${{ runner.arch }}-${{ github.job }}-${{ hashFiles('**/uv.lock', '**/pyproject.toml', '**/setup.py', '**/requirements*.txt') }}
        restore-keys: evenbench-${{ runner.os }}-${{ runner.arch }}-${{ github.job }}-
    - name: Install evenbench
      shell: bash
      run: |
        tool="$RUNNER_TEMP/evenbench/tool"
        if [ ! -x "$tool/bin/evenbench" ]; then
          python3 -m venv "$tool"
          "$tool/bin/pip" install --quiet --require-hashes -r "$GITHUB_ACTION_PATH/src/evenbench/remote/sites/harness.txt"
          "$tool/bin/pip" install --quiet --no-deps "$GITHUB_ACTION_PATH"
        fi
    - id: diff
      name: Compare the two versions
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        DIFF_COMMAND: ${{ inputs.command }}
        DIFF_BASE: ${{ inputs.base }}
        DIFF_ARGUMENTS: ${{ inputs.arguments }}
      run: bash "$GITHUB_ACTION_PATH/action/diff.sh"
    - if: steps.cache.outputs.cache-hit != 'true' && steps.diff.outputs.exit-status != '2'
      uses: actions/cache/save@v4
      with:
        path: |
          ${{ runner.temp }}/evenbench/home/envs
          ${{ runner.temp }}/evenbench/home/locks
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - name: Comment on the pull request
      if: inputs.token != '' && github.event.pull_request.head.repo.full_name == github.repository
      shell: bash
      env:
        COMMENT_TOKEN: ${{ inputs.token }}
        COMMENT_NAME: ${{ inputs.name || github.job }}
        COMMENT_PULL_REQUEST: ${{ github.event.pull_request.number }}
        COMMENT_SUMMARY: ${{ steps.diff.outputs.summary }}
      run: python3 -I "$GITHUB_ACTION_PATH/action/comment.py"
    - name: Pass or fail
      shell: bash
      env:
        STATUS: ${{ steps.diff.outputs.exit-status }}
        ALLOW_UNDECIDED: ${{ inputs.allow-undecided }}
      run: |
        if [ "$STATUS" != 3 ] || [ "$ALLOW_UNDECIDED" != true ]; then exit "$STATUS"; fi
