// Preloaded into Gemini CLI. V8 would optimise the WebAssembly of its shell parser, which takes a third of a short
// trial's CPU time, and which its exit waits for.
const { setFlagsFromString } = require("node:v8")

setFlagsFromString("--no-wasm-tier-up")
setFlagsFromString("--no-wasm-dynamic-tiering")

// The agent's own Node programs get only the options that the task passed.
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/^--require ".*?" ?/, "")
if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS
