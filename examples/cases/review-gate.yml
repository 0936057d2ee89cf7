# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: review-gate
cases:
  - name: a rejection goes back with the note and the review
    start: add a --quiet flag
    script:
      implement:
        - output: { summary: Added the flag. }
        - output: { summary: Added a test too. }
      critique:
        - output: { review: It has no test. }
        - output: { review: Nothing is missing. }
    votes:
      approve:
        - { outcome: reject, note: Please test it. }
        - approve
    expect:
      path: [implement, critique, approve, implement, critique, approve]
      steps:
        implement:
          prompt:
            - contains: add a --quiet flag
            - contains: [Please test it., It has no test.]

  - name: the third rejection ends the run
    start: add a --quiet flag
    script:
      implement: { output: { summary: Added the flag. } }
      critique: { output: { review: It has no test. } }
    votes:
      approve: [reject, reject, reject]
    expect: { status: halted, reason: loop_exhausted }
