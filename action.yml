name: uroce
description: Puts uroce in PATH, so that `uroce run -- COMMAND` gives RDMA programs a device

inputs:
  allow-namespaces:
    description: >-
      Lifts Ubuntu's ban on unprivileged user namespaces, of which `--hosts` makes a cluster.
      That lasts until the machine restarts, so by default it is done only on GitHub's own runners.
    default: ${{ runner.environment == 'github-hosted' }}

runs:
  using: composite
  steps:
    - id: build
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" name'

    - id: cache
      uses: actions/cache/restore@v4
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ steps.build.outputs.prefix }}

    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" build'

    # At once, because a job whose tests fail would not save it at its end.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ steps.build.outputs.prefix }}

    - if: inputs.allow-namespaces == 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" allow-namespaces'

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action.sh" activate'
