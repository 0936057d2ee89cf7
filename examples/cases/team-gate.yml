# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: team-gate
cases:
  - name: the judge gets three designs, and the team adopts one
    start: an API for scheduled exports
    script: &designs
      drafts:
        - output: { design: A cron table. }
        - output: { design: A queue. }
        - output: { design: Signed requests. }
      judge: { output: { design: A queue., why: It is the simplest to run. } }
    votes: { adopt: approve }
    expect:
      path: [drafts, judge, adopt]
      steps:
        judge:
          prompt: { contains: [A cron table., A queue., Signed requests.] }

  - name: somebody outside the team decides nothing
    start: an API for scheduled exports
    script: *designs
    votes:
      adopt: { by: a-stranger, outcome: approve, refused: true }
    expect: { status: waiting }
