# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: adversarial-review
cases:
  - name: the faults go to the repair, and a request for changes repeats only that
    start: make the importer safe to run twice
    script:
      draft: { output: { summary: It skips known rows. } }
      attack: { output: { faults: [Two runs race., Ids are reused.] } }
      repair: { output: { summary: Added a lock. } }
    votes:
      ship:
        - { outcome: request_changes, note: And the ids? }
        - approve
    expect:
      path: [draft, attack, repair, ship, repair, ship]
      steps:
        draft: { agent: coder }
        attack: { agent: codex }
        repair:
          prompt:
            - contains: [Two runs race., Ids are reused.]
            - contains: And the ids?
