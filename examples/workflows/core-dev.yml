# From an issue to a tested, reviewed pull request. You decide three times: the plan, the change and its description.
#
# The last step needs a GitHub connection in the host file, and waits for one.
#
#   paseo-flow run core-dev "$(gh issue view 42)"
name: core-dev
max_runtime: 6h

limits:
  max_attempts: 3
  max_loop: 2
  wall_clock: 7d

on_failure:
  agent_error: retry
  no_result: retry
  connector_unavailable: retry_backoff
  budget_exceeded: escalate
  gate_exhausted: escalate

defaults:
  environment: branch

steps:
  - id: plan
    stage: plan
    agent: claude
    budget_usd: 3
    tools: [Read, Glob, Grep]
    prompt: |
      Read the code, and plan the change that this issue needs, with its tests. Call hub.finish_execution with the plan.

      <issue>
      ${{ paseo.prompt }}
      </issue>

      Feedback on your last plan: ${{ paseo.loop.feedback || 'none, this is the first' }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [plan]
        properties:
          plan: { type: string }

  - id: approve-plan
    stage: plan
    kind: decision
    title: Go ahead with this plan?
    body: ${{ steps.plan.outputs.plan }}
    due: 2d
    loop_to: plan

  - id: implement
    stage: build
    agent: coder
    budget_usd: 15
    prompt: |
      Carry out this plan, tests included. Then call hub.finish_execution with a summary that names every
      file that you changed.

      <issue>
      ${{ paseo.prompt }}
      </issue>
      <plan>
      ${{ steps.plan.outputs.plan }}
      </plan>
      <feedback>
      ${{ paseo.loop.feedback || 'None.' }}
      </feedback>
    output:
      schema:
        type: object
        additionalProperties: false
        required: [summary]
        properties:
          summary: { type: string }

  - id: tests
    stage: build
    kind: command
    # Replace this with your project's own test command.
    run: |
      if [ -f Cargo.toml ]; then cargo test
      elif [ -f package.json ]; then npm test
      elif [ -f go.mod ]; then go test ./...
      elif [ -f pyproject.toml ]; then pytest
      else make test
      fi
    allow_failure: true
    repeatable: true

  - id: tests-pass
    stage: build
    kind: gate
    gate: ${{ steps.tests.outputs.exit_code == 0 }}
    feedback: |
      The tests fail.
      ${{ steps.tests.outputs.stdout }}
      ${{ steps.tests.outputs.stderr }}
    loop_to: implement

  - id: reviews
    stage: review
    kind: parallel
    steps:
      - id: correctness
        agent: claude
        budget_usd: 5
        tools: [Read, Glob, Grep]
        prompt: |
          Review the change in this checkout: does it do what the plan says, and do its tests show that?
          Call hub.finish_execution with your findings.

          <plan>
          ${{ steps.plan.outputs.plan }}
          </plan>

          Its author says: ${{ steps.implement.outputs.summary }}
        output: &findings
          schema:
            type: object
            additionalProperties: false
            required: [findings]
            properties:
              findings: { type: string }
      - id: security
        agent: claude
        budget_usd: 5
        tools: [Read, Glob, Grep]
        prompt: |
          Review the change in this checkout for unsafe input handling, leaked secrets and widened permissions.
          Call hub.finish_execution with your findings.

          Its author says: ${{ steps.implement.outputs.summary }}
        output: *findings

  - id: approve-change
    stage: review
    kind: decision
    title: Accept this change?
    body: |
      ${{ steps.implement.outputs.summary }}

      The tests pass.
      Correctness: ${{ steps.correctness.outputs.findings }}
      Security: ${{ steps.security.outputs.findings }}
    due: 2d
    loop_to: implement

  - id: describe
    stage: ship
    agent: claude
    budget_usd: 2
    tools: [Read, Glob, Grep]
    prompt: |
      Describe the change in this checkout for its pull request. Call hub.finish_execution with a title and a body.

      <issue>
      ${{ paseo.prompt }}
      </issue>

      Its author says: ${{ steps.implement.outputs.summary }}
      Feedback: ${{ paseo.loop.feedback || 'none' }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [title, body]
        properties:
          title: { type: string }
          body: { type: string }

  - id: approve-push
    stage: ship
    kind: decision
    title: "Open a pull request: ${{ steps.describe.outputs.title }}"
    body: ${{ steps.describe.outputs.body }}
    due: 2d
    loop_to: describe

  - id: push
    stage: ship
    kind: write
    action: github.open_pr
    requires_decision: approve-push
    with:
      title: ${{ steps.describe.outputs.title }}
      body: ${{ steps.describe.outputs.body }}
      branch: paseo/${{ paseo.run.id }}
