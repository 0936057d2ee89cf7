openapi: 3.1.0
info:
  title: paseo-flow
  version: "1"
  description: >-
    Every call needs a token, and each token is a person. Times are milliseconds since the Unix epoch. A failure is an
    RFC 9457 problem with a stable `code`. Any call can answer 400 (malformed), 401 (no valid token), 403 (not allowed,
    or from a foreign site), 413 (a body over 4 MiB), 429 (overloaded) or 503 (the store is down).
security: [{ token: [] }]

paths:
  /api/v1/manual-runs:
    post:
      operationId: dispatchManualRun
      summary: Start a workflow that listens for `manual.run`, as Paseo Hub's clients do
      description: The run is stored before the answer. The token's person must be in the workflow's `from_users`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [projectSlug, trigger, actor, deliveryKey]
              properties:
                projectSlug: { type: string, minLength: 1, maxLength: 100, description: A server has one project. This only scopes `deliveryKey`. }
                trigger: { type: string, minLength: 1, maxLength: 200, description: The workflow's name. }
                actor: { type: string, minLength: 1, maxLength: 200, description: The token's person or one of their identities. }
                deliveryKey: { type: string, minLength: 1, maxLength: 200, description: A repeat gets the first one's run. }
                input: { description: A string is the message. Anything else is an empty message. }
                expectedVersionId: { type: string, description: Always refused with `configuration_changed`. }
      responses:
        "200":
          description: The run
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [deliveryKey, providerEventReceiptId, triggerRunId, configuredTriggerName, workflowStatus]
                properties:
                  deliveryKey: { type: string }
                  providerEventReceiptId: { $ref: "#/components/schemas/Id" }
                  triggerRunId: { $ref: "#/components/schemas/Id" }
                  configuredTriggerName: { type: string }
                  workflowStatus: { enum: [running, succeeded, failed, timed_out] }
        default: &problem { $ref: "#/components/responses/Problem" }

  /api/v1/runs:
    get:
      operationId: listRuns
      summary: List runs, newest first
      parameters:
        - { name: workflow, in: query, schema: { type: string } }
        - { name: status, in: query, schema: { $ref: "#/components/schemas/RunStatus" } }
        - &before { $ref: "#/components/parameters/before" }
        - &limit { $ref: "#/components/parameters/limit" }
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [runs, next]
                properties:
                  runs: { type: array, items: { $ref: "#/components/schemas/RunListing" } }
                  next: &next { type: [string, "null"], description: The `before` of the next page. }
        default: *problem
    post:
      operationId: startRun
      summary: Start a workflow
      description: An admin may start any workflow. Others need it to listen for `manual.run`, with them in `from_users`.
      parameters: &wait
        - name: wait
          in: query
          description: Seconds to wait, at most, for the run to end or to need a person.
          schema: { type: integer, minimum: 0, maximum: 300 }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [workflow]
              properties:
                workflow: { type: string }
                message: { type: string }
                inputs: { type: object, additionalProperties: { type: [string, number, boolean] } }
                key: { type: string, description: A repeat by the same person for the same workflow gets the first one's run. }
      responses:
        "201": &run { $ref: "#/components/responses/Run" }
        default: *problem

  /api/v1/runs/{run}:
    parameters: &ofRun [{ $ref: "#/components/parameters/run" }]
    get:
      operationId: showRun
      summary: Show a run
      parameters: *wait
      responses: &runOrProblem { "200": *run, default: *problem }

  /api/v1/runs/{run}/stream:
    parameters: *ofRun
    get:
      operationId: streamRun
      summary: Follow a run to its end
      description: Opens and closes with an update of type `view`. Another is sent whenever updates may have been missed.
      responses: &updates
        "200":
          description: Server-sent events, the data of each an Update
          content:
            text/event-stream:
              schema: { $ref: "#/components/schemas/Update" }
        default: *problem

  /api/v1/runs/{run}/cancel:
    parameters: *ofRun
    post:
      operationId: cancelRun
      summary: Cancel a run
      description: &steering For an admin, whoever started the run, and anyone who may start its workflow.
      responses: *runOrProblem

  /api/v1/runs/{run}/resume:
    parameters: *ofRun
    post:
      operationId: resumeRun
      summary: Resume a suspended run
      description: *steering
      responses: *runOrProblem

  /api/v1/runs/{run}/retry:
    parameters: *ofRun
    post:
      operationId: retryRun
      summary: Run an ended run's unfinished steps again, or a step and all that follow it
      description: *steering
      requestBody:
        content:
          application/json:
            schema: { type: object, additionalProperties: false, properties: { from: { type: string } } }
      responses: *runOrProblem

  /api/v1/runs/{run}/votes:
    parameters: *ofRun
    post:
      operationId: decide
      summary: Vote as the token's person
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [step, outcome, digest]
              properties:
                step: { type: string }
                outcome: { $ref: "#/components/schemas/Outcome" }
                digest: { type: string, description: That of the request that was read. If it has changed the answer is 409 `stale`. }
                note: { type: string }
      responses:
        "200":
          description: The request, with the vote
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Request" }
        default: *problem

  /api/v1/dropped-events:
    get:
      operationId: listDroppedEvents
      summary: List events that started nothing, newest first
      parameters:
        - name: reason
          in: query
          schema:
            enum: [no_project_route, configuration_unavailable, no_trigger_for_source, trigger_filters_rejected]
        - *before
        - *limit
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [events, next]
                properties:
                  events: { type: array, items: { $ref: "#/components/schemas/DroppedEvent" } }
                  next: *next
        default: *problem

  /api/v1/inbox:
    get:
      operationId: listInbox
      summary: List what the caller may vote on, newest first
      parameters:
        - { name: all, in: query, description: List everyone's., schema: { type: boolean } }
        - *before
        - *limit
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [requests, next]
                properties:
                  requests: { type: array, items: { $ref: "#/components/schemas/Request" } }
                  next: *next
        default: *problem

  /api/v1/stream:
    get:
      operationId: stream
      summary: Follow every run's state and requests
      description: Opens with a `refresh`, which comes again whenever what was read before may be out of date.
      parameters:
        - { name: follow, in: query, description: A run whose steps and activity are sent too., schema: { $ref: "#/components/schemas/Id" } }
      responses: *updates

  /api/v1/workflows:
    get:
      operationId: listWorkflows
      summary: List the workflows in force
      responses:
        "200":
          description: The project
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [workflows, agents, environments, problems, layout]
                properties:
                  workflows: { type: array, items: { $ref: "#/components/schemas/Workflow" } }
                  agents: &strings { type: array, items: { type: string } }
                  environments: *strings
                  problems: &diagnostics
                    type: array
                    items: { $ref: "#/components/schemas/Diagnostic" }
                  layout: { enum: [bundle, single-file, trigger-file, null] }
        default: *problem

  /api/v1/file:
    get:
      operationId: readFile
      summary: Read a YAML file of the project (admin)
      parameters:
        - { name: path, in: query, required: true, schema: { type: string }, example: .paseo/workflows/help.yml }
        - { name: workflow, in: query, description: Whose positions to give., schema: { type: string } }
      responses:
        "200":
          description: The file
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [text, version, document, positions]
                properties:
                  text: { type: string }
                  version: { type: string }
                  document: &document { type: [object, "null"], description: The text's data; null if it is not a YAML mapping. }
                  positions: { $ref: "#/components/schemas/Positions" }
        default: *problem
    put:
      operationId: saveFile
      summary: Check a file, save it and put it in force (admin)
      description: Answers 409 `file_changed` unless `version` is that on disk, and 422 `invalid_configuration` with `diagnostics`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path, text]
              properties:
                path: { type: string }
                text: { type: string }
                version: { type: [string, "null"], description: As it was read; null for a new file. }
                workflow: { type: string, description: Whose positions these are. }
                positions: { $ref: "#/components/schemas/Positions" }
      responses:
        "200":
          description: Saved
          content:
            application/json:
              schema: { type: object, required: [version], properties: { version: { type: string } } }
        default: *problem

  /api/v1/file/check:
    post:
      operationId: checkFile
      summary: Check the project as it would be with this file (admin)
      description: With `document`, the text is first edited to hold that data, keeping its comments and layout.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path, text]
              properties: { path: { type: string }, text: { type: string }, document: *document }
      responses:
        "200":
          description: The result
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [text, document, diagnostics]
                properties: { text: { type: string }, document: *document, diagnostics: *diagnostics }
        default: *problem

  /api/v1/presets:
    get:
      operationId: listPresets
      summary: List the workflows that can be added (admin)
      responses:
        "200":
          description: The presets
          content:
            application/json:
              schema:
                type: object
                required: [presets]
                properties:
                  presets:
                    type: array
                    items:
                      type: object
                      required: [name, about, added]
                      properties: { name: { type: string }, about: { type: string }, added: { type: boolean } }
        default: *problem

  /api/v1/presets/{name}:
    parameters: &named [{ name: name, in: path, required: true, schema: { type: string } }]
    post:
      operationId: addPreset
      summary: Add a preset, with its test cases and the agents and environments that it needs (admin)
      responses: &done { "204": { description: Done }, default: *problem }

  /api/v1/drafts:
    get:
      operationId: listDrafts
      summary: List agents' drafts (admin)
      responses:
        "200":
          description: The drafts
          content:
            application/json:
              schema:
                type: object
                required: [drafts]
                properties:
                  drafts: { type: array, items: { type: object, required: [name], properties: { name: { type: string } } } }
        default: *problem

  /api/v1/drafts/{name}:
    parameters: *named
    get:
      operationId: showDraft
      summary: Read a draft (admin)
      responses:
        "200":
          description: The draft
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [text, version, document, diagnostics, report]
                properties:
                  text: { type: string }
                  version: { type: string }
                  document: *document
                  diagnostics: *diagnostics
                  report: { type: [string, "null"], description: What it would be able to do. }
        default: *problem
    delete:
      operationId: discardDraft
      summary: Delete a draft (admin)
      responses: *done

  /api/v1/drafts/{name}/activate:
    parameters: *named
    post:
      operationId: activateDraft
      summary: Put a draft in force, if it is still as it was read (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, additionalProperties: false, required: [version], properties: { version: { type: string } } }
      responses: *done

  /api/v1/sessions:
    post:
      operationId: signIn
      summary: Exchange a sign-in link's secret, sent as the token, for a session
      responses:
        "201":
          description: The session
          content:
            application/json:
              schema:
                type: object
                required: [token, secret]
                properties: { token: &token { $ref: "#/components/schemas/Token" }, secret: { type: string } }
        default: *problem

  /api/v1/session:
    get:
      operationId: showSession
      summary: Show the caller's token
      responses:
        "200": { description: The token, content: { application/json: { schema: *token } } }
        default: *problem
    delete:
      operationId: signOut
      summary: Revoke the caller's token
      responses: *done

  /api/v1/sign-in-links:
    post:
      operationId: issueSignInLink
      summary: Make a link that signs a person in once (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [person]
              properties: { person: { type: string }, admin: { type: boolean, default: false } }
      responses:
        "201":
          description: The link
          content:
            application/json:
              schema: { type: object, required: [token, url], properties: { token: *token, url: { type: string } } }
        default: *problem

  /api/v1/tokens:
    get:
      operationId: listTokens
      summary: List tokens, links and sessions (admin)
      responses:
        "200":
          description: Those that still work
          content:
            application/json:
              schema: { type: object, required: [tokens], properties: { tokens: { type: array, items: *token } } }
        default: *problem

  /api/v1/tokens/{id}:
    parameters: [{ name: id, in: path, required: true, schema: { type: string } }]
    delete:
      operationId: revokeToken
      summary: Revoke a token (admin)
      responses: *done

  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus
      responses:
        "200": { description: OpenMetrics text, content: { application/openmetrics-text: { schema: { type: string } } } }
        default: *problem

components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  parameters:
    run: { name: run, in: path, required: true, schema: { $ref: "#/components/schemas/Id" } }
    before: { name: before, in: query, description: The `next` of the page before., schema: { $ref: "#/components/schemas/Id" } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 500, default: 50 } }
  responses:
    Run:
      description: The run
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Run" }
    Problem:
      description: A failure
      content:
        application/problem+json:
          schema:
            type: object
            additionalProperties: false
            required: [type, title, status, code, detail, requestId]
            properties:
              type: &string { type: string }
              title: *string
              status: &integer { type: integer }
              code: *string
              detail: *string
              requestId: *string
              issues: { type: array, items: { type: object, properties: { path: *strings, message: *string } } }
              diagnostics: *diagnostics
  schemas:
    Id: { type: string, format: uuid }
    RunStatus: { enum: [running, waiting, suspended, succeeded, failed, timed_out, halted, cancelled, rejected] }
    StepStatus: { enum: [pending, running, waiting, suspended, succeeded, skipped, failed, timed_out, rejected, expired, cancelled] }
    Outcome: { enum: [approve, request_changes, reject, cancel] }
    RunListing:
      type: object
      required: [id, workflow, status, preview, created_at]
      properties:
        id: &id { $ref: "#/components/schemas/Id" }
        workflow: *string
        status: { $ref: "#/components/schemas/RunStatus" }
        preview: { type: string, description: The start of its prompt. }
        created_at: *integer
    Run:
      type: object
      required: [id, workflow, status, prompt, inputs, replies, created_at, updated_at, position, steps]
      properties:
        id: *id
        workflow: *string
        status: { $ref: "#/components/schemas/RunStatus" }
        reason: &reason { type: [string, "null"], description: A code for why it waits or did not succeed. }
        message: &message { type: [string, "null"], description: The same in a sentence. }
        event: &maybeString { type: [string, "null"] }
        requester: *maybeString
        prompt: *string
        inputs: { type: object }
        context: {}
        replies: *strings
        cost_usd: &dollars { type: [number, "null"], description: Null if no agent has told. }
        created_at: *integer
        updated_at: *integer
        position: { type: integer, description: Grows with every change. }
        steps: { type: array, items: { $ref: "#/components/schemas/Step" } }
        may_steer: { type: boolean, description: "Whether the caller may cancel, resume and retry it. Not in streams." }
        may_vote: { type: array, items: *integer, description: The numbers of the requests that wait for the caller. Not in streams. }
    Step:
      type: object
      required: [id, kind, after, status, pass, attempt, executions, requests]
      properties:
        id: *string
        kind: { enum: [agent, command, decision, gate, write, parallel, call] }
        stage: *maybeString
        after: *strings
        parent: *maybeString
        status: { $ref: "#/components/schemas/StepStatus" }
        reason: *reason
        message: *message
        until: &maybeInteger { type: [integer, "null"] }
        pass: *integer
        attempt: *integer
        environment: *maybeString
        agent: &agent { type: [object, "null"] }
        prompt: *maybeString
        outputs: {}
        text: { type: [string, "null"], description: The agent's final message. }
        executions: { type: array, items: { $ref: "#/components/schemas/Execution" } }
        requests: { type: array, items: { $ref: "#/components/schemas/Request" } }
    Execution:
      type: object
      description: One launch of an agent or command.
      required: [id, pass, attempt, environment, started_at, replies, notes]
      properties:
        id: *id
        item: *maybeInteger
        pass: *integer
        attempt: *integer
        environment: *string
        checkout: *maybeString
        agent: *agent
        prompt: *maybeString
        started_at: *integer
        ended_at: *maybeInteger
        outputs: {}
        text: *maybeString
        reason: *reason
        message: *message
        replies: *strings
        usage: { type: [object, "null"], properties: { input_tokens: *integer, output_tokens: *integer, cost_usd: *dollars } }
        notes: *strings
    Request:
      type: object
      description: Something that people are asked to decide.
      required: [run, workflow, step, number, title, body, digest, voters, outcomes, approvals, votes, asked_at, escalated]
      properties:
        run: *id
        workflow: *string
        step: *string
        number: *integer
        title: *string
        body: *string
        digest: *string
        snapshot:
          type: [object, "null"]
          properties:
            dir: *string
            branch: *maybeString
            commit: *string
            tree: *string
            diff: *string
            remotes: { type: object, additionalProperties: *string, description: Where each remote pushes to. }
        voters: *strings
        outcomes: { type: array, items: { $ref: "#/components/schemas/Outcome" } }
        approvals: *integer
        votes:
          type: array
          items:
            type: object
            required: [person, outcome, at]
            properties:
              person: *string
              outcome: { $ref: "#/components/schemas/Outcome" }
              note: *maybeString
              entered_by: *maybeString
              at: *integer
        asked_at: *integer
        due: *maybeInteger
        escalated: &boolean { type: boolean }
        closed: { enum: [approve, request_changes, reject, cancel, expired, withdrawn, null] }
        may_vote: { type: boolean, description: Only in the inbox. }
    DroppedEvent:
      type: object
      required: [id, events, reason, unmatched, created_at]
      properties:
        id: *id
        events: *strings
        sender: *maybeString
        reason: { enum: [no_project_route, configuration_unavailable, no_trigger_for_source, trigger_filters_rejected] }
        detail: *string
        unmatched: { type: array, items: { type: object, required: [workflow, why], properties: { workflow: *string, why: *string } } }
        created_at: *integer
    Update:
      type: object
      required: [type]
      properties:
        type: { enum: [run, step, activity, reply, note, request, refresh, view] }
        run: *id
        step: *string
        status: *string
        reason: *reason
        message: *message
        activity: { type: object, required: [kind], properties: { kind: { enum: [text, tool, other] }, text: *string } }
        content: *string
        text: *string
        request: { $ref: "#/components/schemas/Request" }
        view: { $ref: "#/components/schemas/Run" }
    Workflow:
      type: object
      required: [name, enabled, "on", inputs, steps, file, may_start]
      properties:
        name: *string
        enabled: *boolean
        "on": *strings
        inputs:
          type: array
          items:
            type: object
            required: [name, type, required, default, choices]
            properties: { name: *string, type: { enum: [string, number, boolean] }, required: *boolean, default: {}, choices: { type: array } }
        steps: *integer
        file: *maybeString
        may_start: *boolean
    Diagnostic:
      type: object
      required: [severity, code, message, file, line, column, path]
      properties:
        severity: { enum: [error, warning] }
        code: *string
        message: *string
        file: *string
        line: *integer
        column: *integer
        path: *string
        help: *string
    Positions:
      type: object
      description: Where the editor shows each step.
      additionalProperties: { type: object, required: [x, "y"], properties: { x: *integer, "y": *integer } }
    Token:
      type: object
      required: [id, person, admin, kind, created_at, expires_at]
      properties:
        id: *string
        person: *string
        admin: *boolean
        kind: { enum: [api, link, session] }
        created_at: *integer
        expires_at: *maybeInteger
