# Answers a question about the project: classify it, route it, reply.
#
#   paseo-flow run help "how do I run the tests?"
#   paseo-flow run help "agent=claude where is the retry logic?"
name: help
max_runtime: 30m

inputs:
  agent:
    type: string
    default: demo
    choices: [demo, codex, claude]

defaults:
  environment: project
  agent: ${{ paseo.inputs.agent }}

steps:
  - id: classify
    prompt: |
      Sort the question below: `how-to` if it asks how to do something with this project, `code` if it asks about
      the source. Do not answer it. Call hub.finish_execution with your choice.

      <question>
      ${{ paseo.prompt }}
      </question>
    output:
      schema:
        type: object
        additionalProperties: false
        required: [kind]
        properties:
          kind:
            enum: [how-to, code]

  - id: how-to
    if: ${{ steps.classify.outputs.kind == 'how-to' }}
    prompt: |
      Answer from the project's documentation and build files, with the exact commands.
      Send the answer with hub.reply, then call hub.finish_execution.

      <question>
      ${{ paseo.prompt }}
      </question>
    allow_outputs:
      - type: manual.reply
        required: true

  - id: explain
    if: ${{ steps.classify.outputs.kind == 'code' }}
    prompt: |
      Answer from the project's source, naming files and lines.
      Send the answer with hub.reply, then call hub.finish_execution.

      <question>
      ${{ paseo.prompt }}
      </question>
    allow_outputs:
      - type: manual.reply
        required: true
