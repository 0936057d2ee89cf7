# A free local model sorts the failures, and the paid agent works only on what is worth fixing.
#
#   paseo-flow run cost-tiered "$(make test 2>&1 | tail -200)"
name: cost-tiered
max_runtime: 3h

steps:
  - id: triage
    environment: project
    agent: ollama
    prompt: |
      Rank the likely root causes of these failures, and say whether any needs a change to the code.
      Call hub.finish_execution with the result.

      <failures>
      ${{ paseo.prompt }}
      </failures>
    output:
      schema:
        type: object
        additionalProperties: false
        required: [needs_fix, causes]
        properties:
          needs_fix: { type: boolean }
          causes: { type: string }

  - id: fix
    if: ${{ steps.triage.outputs.needs_fix }}
    environment: branch
    agent: coder
    budget_usd: 5
    prompt: |
      Fix these failures, then call hub.finish_execution with a summary of the fix.

      <failures>
      ${{ paseo.prompt }}
      </failures>

      A smaller model suspects: ${{ steps.triage.outputs.causes }}
      Feedback on your last attempt: ${{ paseo.loop.feedback || 'none, this is the first' }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [summary]
        properties:
          summary: { type: string }

  - id: ship
    if: ${{ steps.triage.outputs.needs_fix }}
    kind: decision
    title: Accept this fix?
    body: ${{ steps.fix.outputs.summary ?? '' }}
    loop_to: fix
    on_reject: rework
