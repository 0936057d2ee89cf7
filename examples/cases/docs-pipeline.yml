# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: docs-pipeline
cases:
  - name: a rejected draft goes back with the fact checker's notes
    start: a page on configuring retries
    script:
      draft: { output: { files: [docs/retries.md] } }
      fact-check:
        - output: { notes: There is no --tries flag. }
        - output: { notes: All confirmed. }
    votes:
      edit:
        - { outcome: reject, note: Fix the flag. }
        - approve
    expect:
      path: [draft, fact-check, edit, draft, fact-check, edit]
      steps:
        draft:
          prompt:
            - contains: a page on configuring retries
            - contains: [Fix the flag., There is no --tries flag.]
        fact-check:
          prompt: { contains: docs/retries.md }
