// A Pi extension: holds the tool and turn caps, loads the workspace's own context, and says which skills loaded.
import { existsSync, readFileSync, writeSync } from "node:fs"
import { resolve } from "node:path"

const maxCalls = Number(process.env.CODER_EVAL_MAX_TOOL_CALLS ?? Infinity)
const maxTurns = Number(process.env.CODER_EVAL_MAX_TURNS ?? Infinity)
const inWorkspace = (...names) => names.map((name) => resolve(name)).filter(existsSync)

export default (pi) => {
  let calls = 0
  let turns = 0

  // Pi's own search for these also climbs into the parent folders, so it is turned off.
  const [context] = inWorkspace("AGENTS.md", "CLAUDE.md")
  if (!process.env.CODER_EVAL_NO_SKILLS) {
    pi.on("resources_discover", () => ({ skillPaths: inWorkspace(".pi/skills", ".agents/skills") }))
  }

  pi.on("before_agent_start", ({ systemPrompt, systemPromptOptions }) => {
    const skills = (systemPromptOptions.skills ?? []).map(({ name }) => name)
    writeSync(1, JSON.stringify({ type: "skills_offered", skills }) + "\n")
    if (context) return { systemPrompt: `${systemPrompt}\n\n# ${context}\n\n${readFileSync(context, "utf8")}` }
  })

  // An abort here would also cancel the allowed calls of the same batch, so it waits for the end of the turn.
  pi.on("tool_call", () => {
    if (++calls > maxCalls) return { block: true, reason: "coder-eval: tool call cap reached" }
  })

  pi.on("turn_end", ({ toolResults }, session) => {
    if (toolResults.length && (++turns >= maxTurns || calls > maxCalls)) session.abort()
  })
}
