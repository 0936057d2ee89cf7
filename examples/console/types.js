// What the API answers with. /api/openapi.json has the whole of it.

/** @typedef {{ id: string, person: string, admin: boolean, kind: string, created_at: number, expires_at: number | null }} Token */
/** @typedef {{ id: string, workflow: string, status: string, preview: string, created_at: number }} RunListing */
/**
 * @typedef {object} DroppedEvent
 * @property {string} id
 * @property {string[]} events
 * @property {string | null} sender
 * @property {string} reason
 * @property {string} [detail]
 * @property {{ workflow: string, why: string }[]} unmatched
 * @property {number} created_at
 */
/** @typedef {{ name?: string, provider: string, model?: string }} Agent */
/**
 * @typedef {object} Execution
 * @property {string} id
 * @property {number | null} item
 * @property {number} pass
 * @property {number} attempt
 * @property {Agent | null} agent
 * @property {string | null} prompt
 * @property {number} started_at
 * @property {number | null} ended_at
 * @property {unknown} outputs
 * @property {string | null} text
 * @property {string | null} reason
 * @property {string | null} message
 * @property {string[]} replies
 * @property {{ cost_usd?: number | null, input_tokens?: number, output_tokens?: number } | null} usage
 * @property {string[]} notes
 */
/**
 * @typedef {object} Request
 * @property {string} run
 * @property {string} workflow
 * @property {string} step
 * @property {number} number
 * @property {string} title
 * @property {string} body
 * @property {string} digest
 * @property {{ branch: string | null, commit: string, diff: string, remotes?: Record<string, string> } | null} snapshot
 * @property {string[]} voters
 * @property {string[]} outcomes
 * @property {number} approvals
 * @property {{ person: string, outcome: string, note: string | null, at: number }[]} votes
 * @property {number} asked_at
 * @property {number | null} due
 * @property {boolean} escalated
 * @property {string | null} closed
 */
/**
 * @typedef {object} Step
 * @property {string} id
 * @property {string} kind
 * @property {string | null} stage
 * @property {string[]} after
 * @property {string | null} parent
 * @property {string} status
 * @property {string | null} reason
 * @property {string | null} message
 * @property {number | null} until
 * @property {number} pass
 * @property {number} attempt
 * @property {string | null} environment
 * @property {Agent | null} agent
 * @property {string | null} prompt
 * @property {unknown} outputs
 * @property {string | null} text
 * @property {Execution[]} executions
 * @property {Request[]} requests
 */
/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} workflow
 * @property {string} status
 * @property {string | null} reason
 * @property {string | null} message
 * @property {string | null} event
 * @property {string | null} requester
 * @property {string} prompt
 * @property {Record<string, unknown>} inputs
 * @property {string[]} replies
 * @property {number | null} cost_usd
 * @property {number} created_at
 * @property {number} updated_at
 * @property {Step[]} steps
 * @property {boolean} may_steer
 * @property {number[]} may_vote
 */
/**
 * @typedef {object} Update
 * @property {string} type
 * @property {string} [run]
 * @property {string} [step]
 * @property {string} [status]
 * @property {{ kind: string, text?: string }} [activity]
 */
/** @typedef {{ name: string, type: string, required: boolean, default: unknown, choices: unknown[] }} Input */
/**
 * @typedef {object} Workflow
 * @property {string} name
 * @property {boolean} enabled
 * @property {string[]} on
 * @property {Input[]} inputs
 * @property {number} steps
 * @property {string | null} file
 * @property {boolean} may_start
 */
/**
 * @typedef {object} Diagnostic
 * @property {string} severity
 * @property {string} message
 * @property {string} file
 * @property {number} line
 * @property {string} path
 * @property {string} [help]
 */
/**
 * @typedef {object} Catalogue
 * @property {Workflow[]} workflows
 * @property {string[]} agents
 * @property {string[]} environments
 * @property {Diagnostic[]} problems
 * @property {string | null} layout
 */
/** @typedef {Record<string, any>} Yaml */
/** @typedef {Record<string, { x: number, y: number }>} Positions */

/**
 * @typedef {object} Page
 * @property {() => string} title
 * @property {() => import("./dom.js").Child} view
 * @property {(update: Update) => void} [update] Hears of every change on the server.
 * @property {string} [follow] The run whose activity it wants.
 * @property {() => boolean} [unsaved]
 * @property {(event: KeyboardEvent) => void} [shortcut] Hears every key, also after a button has taken the focus away with it.
 */
/** @typedef {{ me: Token, id: string, query: URLSearchParams }} Visit */

export {};
