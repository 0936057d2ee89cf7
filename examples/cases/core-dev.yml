# `paseo-flow test` runs these with scripted agents. Nothing real is performed.
workflow: core-dev
cases:
  - name: failing tests go back to the author, and the approved change becomes a pull request
    start: The cart forgets its discount.
    script:
      plan: { cost: 0.5, output: { plan: Store the discount with the cart. } }
      implement:
        - { fail: agent_error }
        - { cost: 2, output: { summary: Stored it. } }
        - { cost: 1, output: { summary: Stored and reloaded it. } }
      tests:
        - { exit_code: 1, stdout: expected 90 but got 100 }
        - { exit_code: 0 }
      correctness: { output: { findings: None. } }
      security: { output: { findings: None. } }
      describe: { output: { title: Keep the discount, body: It was lost on reload. } }
    votes:
      approve-plan: approve
      approve-change: approve
      approve-push: approve
    expect:
      path:
        [plan, approve-plan, implement, tests, tests-pass, implement, tests, tests-pass,
         correctness, security, approve-change, describe, approve-push, push]
      steps:
        implement:
          prompt:
            - contains: Store the discount with the cart.
            - contains: Store the discount with the cart.
            - contains: expected 90 but got 100
        approve-push: { title: "Open a pull request: Keep the discount" }
      writes:
        - action: github.open_pr
          with: { title: Keep the discount, body: It was lost on reload., branch: paseo/<run> }
      cost: 3.5

  - name: a plan that nobody answers expires, and nothing is changed
    start: The cart forgets its discount.
    script:
      plan: { output: { plan: Store the discount with the cart. } }
    expect: { status: halted, reason: expired, path: [plan, approve-plan], writes: [], elapsed: 2d }
