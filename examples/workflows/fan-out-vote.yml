# Three agents attempt a task independently and at once. A judge compares their answers and names the winner.
#
#   paseo-flow run fan-out-vote "how should we cache the price list?"
name: fan-out-vote
max_runtime: 1h

defaults:
  environment: project

steps:
  - id: attempts
    kind: parallel
    steps:
      - id: first
        agent: claude
        prompt: &attempt |
          Work out your best answer to the task below, and call hub.finish_execution with it. Change no files.

          <task>
          ${{ paseo.prompt }}
          </task>
        output: &answer
          schema:
            type: object
            additionalProperties: false
            required: [answer]
            properties:
              answer: { type: string }
      - id: second
        agent: codex
        prompt: *attempt
        output: *answer
      - id: third
        agent: claude
        prompt: *attempt
        output: *answer

  - id: judge
    agent: codex
    prompt: |
      Compare three answers to one task. Send the best one, and why it won, with hub.reply.
      Then call hub.finish_execution with the winner.

      <task>
      ${{ paseo.prompt }}
      </task>
      <first>
      ${{ steps.first.outputs.answer }}
      </first>
      <second>
      ${{ steps.second.outputs.answer }}
      </second>
      <third>
      ${{ steps.third.outputs.answer }}
      </third>
    allow_outputs:
      - type: manual.reply
        required: true
    output:
      schema:
        type: object
        additionalProperties: false
        required: [winner]
        properties:
          winner:
            enum: [first, second, third]
