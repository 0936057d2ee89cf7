# Where steps work, and the agents that do them. The workflows are in workflows/.

environments:
  # The project's folder as it is.
  project:
    kind: local
  # A new git branch in a checkout of its own, which the steps of one run share.
  branch:
    kind: local
    worktree:
      mode: branch-off
      newBranch: paseo/${{ paseo.run.id }}
      scope: run

agents:
  # Not a model: a few rules that search the project's files, so that `help` works with no key.
  demo:
    provider: command
    options:
      run: [paseo-flow, demo-agent]
  # Codex, read-only.
  codex:
    provider: codex
    options:
      approval_policy: never
      sandbox_mode: read-only
      web_search: disabled
  # Claude Code, read-only.
  claude:
    provider: claude
    mode: read-only
  # The one agent here that may edit files.
  coder:
    provider: claude
    mode: acceptEdits
  # A free model on this machine, served by Ollama.
  ollama:
    provider: openai
    model: qwen3
    options:
      base_url: http://127.0.0.1:11434/v1
