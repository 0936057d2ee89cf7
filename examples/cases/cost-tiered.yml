# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: cost-tiered
cases:
  - name: nothing is paid for when the code is not at fault
    start: connection reset by peer
    script:
      triage: { output: { needs_fix: false, causes: The network. } }
    expect: { path: [triage], cost: 0 }

  - name: the paid agent gets the free one's diagnosis
    start: attempt to add with overflow
    script:
      triage: { output: { needs_fix: true, causes: The total is a u8. } }
      fix: { cost: 1.2, output: { summary: Widened the total. } }
    votes: { ship: approve }
    expect:
      path: [triage, fix, ship]
      steps:
        fix:
          agent: coder
          prompt: { contains: The total is a u8. }
      cost: 1.2

  - name: the budget stops a costly fix
    start: attempt to add with overflow
    script:
      triage: { output: { needs_fix: true, causes: Unclear. } }
      fix: { cost: 5.1, then: hang }
    expect: { status: failed, reason: budget_exceeded }
