// An OpenCode plugin. It holds the tool and turn caps, and prints the session's events in the shape of `opencode run`,
// with what that leaves out: the start of each call, the model, what loaded, retries, and all that sub-agents do.
import { writeSync } from "node:fs"

const maxCalls = Number(process.env.CODER_EVAL_MAX_TOOL_CALLS ?? Infinity)
const maxTurns = Number(process.env.CODER_EVAL_MAX_TURNS ?? Infinity)
const LINE_TYPES = {
  "step-start": "step_start",
  "step-finish": "step_finish",
  text: "text",
  reasoning: "reasoning",
  tool: "tool_use",
}

const print = (line) => writeSync(1, JSON.stringify(line) + "\n")

// The CLI's own copies of these lines lag behind ours by a varying amount, so a mix of both would be out of order.
const silenceTheCli = () => {
  const write = process.stdout.write.bind(process.stdout)
  const isOurs = (text) => Object.values(LINE_TYPES).some((type) => String(text).startsWith(`{"type":"${type}",`))
  process.stdout.write = (text, ...rest) => isOurs(text) || write(text, ...rest)
}

// OpenCode would ignore one that the model lacks.
const checkVariant = ({ id, variants }) => {
  const [wanted, known] = [process.env.CODER_EVAL_VARIANT, Object.keys(variants ?? {})]
  if (wanted && !known.includes(wanted)) {
    throw new Error(`coder-eval cannot apply the variant \`${wanted}\`: ${id} has ${known.join(", ") || "none"}`)
  }
}

export const Gate = async ({ client }) => {
  let main
  let servers
  let calls = 0
  let turns = 0
  const models = new Map()
  const spawnedBy = new Map()
  const printed = new Set()
  const skills = new Set()
  silenceTheCli()
  delete process.env.npm_config_offline // it was for the CLI's start, and would break the agent's own installs

  const checkCalls = () => {
    if (calls > maxCalls) throw new Error("coder-eval: tool call cap reached")
  }

  // A part is sent again on each change. A call is printed as it starts and ends, and text once it is whole.
  const isNews = ({ id, type, state, time }) => {
    const stage = `${id} ${state?.status}`
    const unfinished = state?.status === "pending" || (["text", "reasoning"].includes(type) && !time?.end)
    return type in LINE_TYPES && !unfinished && !printed.has(stage) && printed.add(stage)
  }

  return {
    "chat.message": async ({ sessionID }) => {
      main ??= sessionID
    },

    // This runs before each request, so it also shows that a reply which seemed the last, such as a summary, was not.
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (sessionID !== main) return
      for (const [, name] of system.join("\n").matchAll(/<skill>\s*<name>(.*?)<\/name>/g)) skills.add(name)
      servers ??= Object.entries((await client.mcp.status()).data).filter(([, { status }]) => status === "connected")
      const loaded = { skills: [...skills], mcp_servers: servers.map(([name]) => name) }
      print({ coder_eval: { type: "start", session_id: main, ...loaded } })
    },

    "chat.params": async ({ sessionID, model }) => {
      models.set(sessionID, model.id)
      if (sessionID !== main) return
      checkVariant(model)
      checkCalls()
      if (turns >= maxTurns) throw new Error("coder-eval: turn cap reached")
    },

    "tool.execute.before": async ({ sessionID }) => {
      if (sessionID !== main) return
      calls++
      checkCalls()
    },

    event: async ({ event }) => {
      const { status, error, sessionID } = event.properties ?? {}
      if (status?.type === "retry") print({ coder_eval: { type: "retry", message: status.message } })
      if (event.type === "session.error" && spawnedBy.has(sessionID)) {
        print({ type: "error", sessionID: main, parentCallID: spawnedBy.get(sessionID), error })
      }
      if (event.type !== "message.part.updated") return
      const { part } = event.properties
      const child = part.tool === "task" && part.state.metadata?.sessionId
      if (child) spawnedBy.set(child, part.callID)
      // Compaction sends old calls again, to mark them as pruned.
      if (part.state?.time?.compacted || !isNews(part)) return
      if (part.type === "step-finish" && part.sessionID === main) turns++
      const [model, parentCallID] = [models.get(part.sessionID), spawnedBy.get(part.sessionID)]
      print({ type: LINE_TYPES[part.type], timestamp: Date.now(), sessionID: main, model, parentCallID, part })
    },
  }
}
