# A GitHub Actions workflow for a repository that keeps its documents in documents/.
# A pull request gets the plan as a comment, and a merge stores the documents in Parameter Store.
#
# Copy it to .github/workflows/, and set these variables of the repository:
#   UNDRIFT_GIT, UNDRIFT_REV   where to build undrift from, and which commit
#   AWS_REGION
#   PLAN_ROLE                  a role with the policy that `deploy/stack policy read` prints
#   PUSH_ROLE                  a role with the policies `read` and `push`. It can use the function's permissions,
#                              so let only the main branch assume it.
name: undrift

on:
  pull_request:
    paths: [documents/**]
  push:
    branches: [main]
    paths: [documents/**]

concurrency: undrift-${{ github.ref }}

permissions:
  contents: read
  id-token: write
  pull-requests: write

jobs:
  documents:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4

      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/undrift
          key: undrift-${{ runner.os }}-${{ vars.UNDRIFT_REV }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          GIT: ${{ vars.UNDRIFT_GIT }}
          REV: ${{ vars.UNDRIFT_REV }}
        run: cargo install --locked --bin undrift --git "$GIT" --rev "$REV"

      - name: Validate
        run: undrift validate documents

      - uses: aws-actions/configure-aws-credentials@v4
        with:
          aws-region: ${{ vars.AWS_REGION }}
          role-to-assume: ${{ github.event_name == 'push' && vars.PUSH_ROLE || vars.PLAN_ROLE }}

      # Exit status 2 means that the plan has changes, which is expected when documents are edited.
      - name: Plan
        if: github.event_name == 'pull_request'
        run: undrift plan --dir documents --output markdown > plan.md || [ $? -eq 2 ]
      - name: Comment
        if: ${{ !cancelled() && hashFiles('plan.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none

      - name: Push
        if: github.event_name == 'push'
        run: undrift push documents --prune --yes
