# The reviewer is from another vendor than the author, so that they do not share blind spots.
#
#   paseo-flow run adversarial-review "make the importer safe to run twice"
name: adversarial-review
max_runtime: 4h

defaults:
  environment: branch

steps:
  - id: draft
    agent: coder
    prompt: |
      Make the change that is asked for, then call hub.finish_execution with a summary that names every file
      that you changed.

      <request>
      ${{ paseo.prompt }}
      </request>
    output: &summary
      schema:
        type: object
        additionalProperties: false
        required: [summary]
        properties:
          summary: { type: string }

  - id: attack
    agent: codex
    prompt: |
      This checkout holds a change made for the request below. Assume that it is wrong, and find out how.
      Call hub.finish_execution with the faults that you can show.

      <request>
      ${{ paseo.prompt }}
      </request>

      Its author says: ${{ steps.draft.outputs.summary }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [faults]
        properties:
          faults:
            type: array
            items: { type: string }

  - id: repair
    agent: coder
    prompt: |
      A reviewer found these faults in the change in this checkout. Fix the real ones, then call
      hub.finish_execution with a summary that says which you dismissed, and why.

      <request>
      ${{ paseo.prompt }}
      </request>
      <faults>
      ${{ join(steps.attack.outputs.faults, "\n") }}
      </faults>

      Feedback on your last attempt: ${{ paseo.loop.feedback || 'none, this is the first' }}
    output: *summary

  - id: ship
    kind: decision
    title: Accept this change?
    body: |
      ${{ steps.draft.outputs.summary }}

      Faults found:
      ${{ join(steps.attack.outputs.faults, "\n") }}

      Repair: ${{ steps.repair.outputs.summary }}
    loop_to: repair
