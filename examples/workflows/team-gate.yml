# Three independent designs and a judge. Nothing is decided until two people of the team approve.
#
#   paseo-flow run team-gate "an API for scheduled exports"
name: team-gate
max_runtime: 1h

roles:
  # Put your team here: people of the host file, or user names on this machine.
  team: [teammate-1, teammate-2, teammate-3]

defaults:
  environment: project
  agent: claude

steps:
  - id: drafts
    for_each: ${{ ['the simplest that works', 'the easiest to extend', 'the hardest to misuse'] }}
    max_items: 3
    max_parallel: 3
    prompt: |
      Propose a design for the request below: ${{ paseo.item }}. Change no files.
      Call hub.finish_execution with the design.

      <request>
      ${{ paseo.prompt }}
      </request>
    output:
      schema:
        type: object
        additionalProperties: false
        required: [design]
        properties:
          design: { type: string }

  - id: judge
    agent: codex
    prompt: |
      Compare these designs. Call hub.finish_execution with the best one in full, and why it won.

      <request>
      ${{ paseo.prompt }}
      </request>
      <designs>
      ${{ toJSON(steps.drafts.outputs) }}
      </designs>
    output:
      schema:
        type: object
        additionalProperties: false
        required: [design, why]
        properties:
          design: { type: string }
          why: { type: string }

  - id: adopt
    kind: decision
    title: Adopt this design?
    body: |
      ${{ steps.judge.outputs.design }}

      Why it won: ${{ steps.judge.outputs.why }}
    role: team
    approvals: 2
