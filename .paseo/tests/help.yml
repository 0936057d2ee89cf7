# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: help
cases:
  - name: a how-to question is answered from the documentation
    start: how do I run the tests?
    script:
      classify: { output: { kind: how-to } }
      how-to: { replies: Run make test. }
    expect:
      path: [classify, how-to]
      steps:
        how-to:
          agent: demo
          prompt: { contains: [documentation, "how do I run the tests?"] }
      replies: [Run make test.]

  - name: the sender picks the agent for a question about the code
    start: agent=claude where is the retry logic?
    script:
      classify: { output: { kind: code } }
      explain: { replies: In src/retry.rs. }
    expect:
      path: [classify, explain]
      steps:
        explain:
          agent: claude
          prompt: { contains: "where is the retry logic?", lacks: agent=claude }

  - name: an agent that is not among the choices starts nothing
    start: agent=coder delete it all
    expect: { status: rejected, reason: invalid_choice, path: [] }
