# One agent makes a change, a second reviews it, and you decide. A rejection sends it back; the third ends the run.
#
#   paseo-flow run review-gate "add a --quiet flag"
name: review-gate
max_runtime: 3h

defaults:
  environment: branch

steps:
  - id: implement
    agent: coder
    prompt: |
      Make the change that is asked for, then call hub.finish_execution with a summary that names every file
      that you changed.

      <request>
      ${{ paseo.prompt }}
      </request>

      Feedback on your last attempt: ${{ paseo.loop.feedback || 'none, this is the first' }}
      Its review: ${{ steps.critique.previous.outputs.review ?? 'none' }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [summary]
        properties:
          summary: { type: string }

  - id: critique
    agent: claude
    prompt: |
      This checkout holds a change made for the request below. Read it, and call hub.finish_execution with what is
      wrong or missing, worst first.

      <request>
      ${{ paseo.prompt }}
      </request>

      Its author says: ${{ steps.implement.outputs.summary }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [review]
        properties:
          review: { type: string }

  - id: approve
    kind: decision
    title: Accept this change?
    body: |
      ${{ steps.implement.outputs.summary }}

      Review: ${{ steps.critique.outputs.review }}
    loop_to: implement
    loop_max: 2
    on_reject: rework
