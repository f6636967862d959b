// An OpenCode plugin: holds the tool and turn caps, and prints what `opencode run` leaves out, in the same shape:
// the start of each call, the model, the skills on offer, and all that sub-agents do.
import { writeSync } from "node:fs"

const maxCalls = Number(process.env.CODER_EVAL_MAX_TOOL_CALLS ?? Infinity)
const maxTurns = Number(process.env.CODER_EVAL_MAX_TURNS ?? Infinity)
const LINE_TYPES = { "step-start": "step_start", "step-finish": "step_finish", text: "text", tool: "tool_use" }

export const Gate = async () => {
  let main
  let calls = 0
  let turns = 0
  let toldSkills = false
  const spawnedBy = new Map()
  const started = new Set()

  const print = (line) => writeSync(1, JSON.stringify({ timestamp: Date.now(), sessionID: main, ...line }) + "\n")
  const checkCalls = () => {
    if (calls > maxCalls) throw new Error("coder-eval: tool call cap reached")
  }

  const isNews = (part) => {
    if (part.state?.status === "running") return !started.has(part.id) && started.add(part.id)
    const finished = part.type === "text" ? part.time?.end : part.state?.status !== "pending"
    return part.sessionID !== main && finished
  }

  return {
    "chat.message": async ({ sessionID }) => {
      main ??= sessionID
    },

    "chat.params": async ({ sessionID }) => {
      if (sessionID !== main) return
      checkCalls()
      if (turns >= maxTurns) throw new Error("coder-eval: turn cap reached")
    },

    "tool.execute.before": async ({ sessionID }) => {
      if (sessionID !== main) return
      calls++
      checkCalls()
    },

    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (toldSkills || sessionID !== main) return
      toldSkills = true
      const entries = system.join("\n").matchAll(/<skill>\s*<name>(.*?)<\/name>/g)
      print({ type: "skills_offered", skills: [...entries].map(([, name]) => name) })
    },

    event: async ({ event }) => {
      const part = event.type === "message.part.updated" && event.properties.part
      if (!part || !(part.type in LINE_TYPES)) return
      if (part.type === "step-finish" && part.sessionID === main) turns++
      if (part.tool === "task" && part.state.metadata?.sessionId) spawnedBy.set(part.state.metadata.sessionId, part.callID)
      if (isNews(part)) print({ type: LINE_TYPES[part.type], part, parentCallID: spawnedBy.get(part.sessionID) })
    },
  }
}
