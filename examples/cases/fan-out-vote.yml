# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: fan-out-vote
cases:
  - name: the attempts run at once, and the judge gets them all
    start: how should we cache the price list?
    script:
      first: { takes: 10m, output: { answer: In memory. } }
      second: { takes: 20m, output: { answer: In Redis. } }
      third: { takes: 5m, output: { answer: Not at all. } }
      judge: { replies: Keep it in memory., output: { winner: first } }
    expect:
      path: [first, second, third, judge]
      steps:
        judge:
          prompt: { contains: [In memory., In Redis., Not at all.] }
      replies: [Keep it in memory.]
      elapsed: 20m

  - name: nothing is judged if an attempt fails
    start: how should we cache the price list?
    script:
      first: { output: { answer: In memory. } }
      second: { fail: agent_error }
      third: { output: { answer: Not at all. } }
    expect:
      status: failed
      steps: { judge: skipped }
      replies: []
