# Write a page, check its claims against the code, and have an editor decide. A rejection goes back with the notes.
#
#   paseo-flow run docs-pipeline "a page on configuring retries"
name: docs-pipeline
max_runtime: 2h

defaults:
  environment: branch

steps:
  - id: draft
    agent: coder
    prompt: |
      Write the documentation that is asked for, in the project's own style. Change no code.
      Then call hub.finish_execution with the files that you wrote.

      <request>
      ${{ paseo.prompt }}
      </request>

      The editor's feedback on your last draft: ${{ paseo.loop.feedback || 'none, this is the first' }}
      The fact checker's notes on it: ${{ steps.fact-check.previous.outputs.notes ?? 'none' }}
    output:
      schema:
        type: object
        additionalProperties: false
        required: [files]
        properties:
          files:
            type: array
            items: { type: string }

  - id: fact-check
    agent: codex
    prompt: |
      Check every claim, name and example in these files against the code: ${{ join(steps.draft.outputs.files, ', ') }}
      Call hub.finish_execution with notes on what is wrong or cannot be confirmed.
    output:
      schema:
        type: object
        additionalProperties: false
        required: [notes]
        properties:
          notes: { type: string }

  - id: edit
    kind: decision
    title: Accept these pages?
    body: |
      Files: ${{ join(steps.draft.outputs.files, ', ') }}

      Fact check: ${{ steps.fact-check.outputs.notes }}
    loop_to: draft
    on_reject: rework
