// A Pi extension: holds the tool and turn caps, loads the workspace's own context, and says what else loaded.
import { existsSync, readFileSync, writeSync } from "node:fs"
import { resolve } from "node:path"

const maxCalls = Number(process.env.CODER_EVAL_MAX_TOOL_CALLS ?? Infinity)
const maxTurns = Number(process.env.CODER_EVAL_MAX_TURNS ?? Infinity)
const servers = process.env.CODER_EVAL_MCP_SERVERS?.split(",") ?? []
const inWorkspace = (...names) => names.map((name) => resolve(name)).filter(existsSync)

const announce = (loaded) => writeSync(1, JSON.stringify({ coder_eval: { type: "start", ...loaded } }) + "\n")

export default (pi) => {
  // Each call's place in the order of asking. One that is invalid has its place too, though it never comes to the gate.
  const places = new Map()
  const place = ({ toolCallId }) => places.get(toolCallId) ?? places.set(toolCallId, ++calls).get(toolCallId)
  let calls = 0
  let turns = 0

  // Pi's own search for these also climbs into the parent folders, so it is turned off.
  const [context] = inWorkspace("AGENTS.md", "CLAUDE.md")
  if (!process.env.CODER_EVAL_NO_SKILLS) {
    pi.on("resources_discover", () => ({ skillPaths: inWorkspace(".pi/skills", ".agents/skills") }))
  }

  pi.on("before_agent_start", ({ systemPrompt, systemPromptOptions }, { model, modelRegistry }) => {
    // Pi gives a model that it does not know another's price. With none, coder-eval's price table decides.
    if (model && !modelRegistry.find(model.provider, model.id)) {
      model.cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }
    }
    const skills = (systemPromptOptions.skills ?? []).map(({ name }) => name)
    announce({ skills })
    if (context) return { systemPrompt: `${systemPrompt}\n\n# ${context}\n\n${readFileSync(context, "utf8")}` }
  })

  // By now Pi has waited for its MCP servers. One that failed has no tools.
  pi.on("turn_start", () => {
    if (turns || !servers.length) return
    const tools = pi.getAllTools().map(({ name }) => name)
    const isUp = (server) => tools.some((tool) => tool.startsWith(`mcp__${server.replaceAll("-", "_")}__`))
    announce({ mcp_servers: servers.filter(isUp) })
  })

  pi.on("tool_execution_start", (call) => void place(call))

  // An abort here would also cancel the allowed calls of the same batch, so it waits for the end of the turn.
  pi.on("tool_call", (call) => {
    if (place(call) > maxCalls) return { block: true, reason: "coder-eval: tool call cap reached" }
  })

  pi.on("turn_end", ({ toolResults }, session) => {
    places.clear()
    if (toolResults.length && (++turns >= maxTurns || calls > maxCalls)) session.abort()
  })
}
