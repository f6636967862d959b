//! The steps of Antigravity's SDK, as our bridge prints them.

use rustc_hash::FxHashMap;

use super::{Dialect, loaded, tools};
use crate::stream::event::{Event, Failure, Outcome, Stop, mcp_name};
use crate::stream::ids::Ids;
use crate::stream::json::{self, Escaped, Json};
use crate::stream::ledger::Ledger;
use crate::stream::usage::Tokens;

const RESULT_ARGUMENTS: &[&str] = &["exit_code", "combined_output", "diff_block"];

#[derive(Default)]
pub struct Antigravity {
    /// The main trajectory, known from the first step on.
    main: String,
    /// The call that spawned each other trajectory, and the spawning calls that have none yet.
    parents: FxHashMap<String, String>,
    spawns: Vec<String>,
    /// Each trajectory's cumulative usage.
    used: FxHashMap<String, Tokens>,
    /// A step is sent again on each change. These are the ones seen, with whether they have finished.
    steps: Ids<bool>,
    /// Replies are not marked. Usage can merge two quick ones and steps can miss one, so the higher count holds.
    replies_by_usage: u64,
    replies_by_steps: u64,
    mid_reply: bool,
    last_status: u64,
}

impl Dialect for Antigravity {
    fn decode(&mut self, line: Json, ledger: &mut Ledger) -> bool {
        match line.get("event").str() {
            "step" => self.step(line, ledger),
            "usage" => self.usage(line, ledger),
            "init" => {
                ledger
                    .apply(Event::Start { session: line.get("conversation_id").str(), model: line.get("model").str() });
                loaded(line, ledger);
            }
            "result" => self.result(line, ledger),
            "control" => ledger.apply(Event::Control(line.raw().into())),
            _ => return false,
        }
        true
    }
}

fn mark_reply(number: u64, ledger: &mut Ledger) {
    ledger.apply(Event::Reply { id: &number.to_string(), parent: "", model: "", usage: None });
}

/// An edit's text arrives only once it has been made, so it becomes the call's output, as the hunks of a diff.
fn hunks(blocks: Json) -> Escaped<'static> {
    let mut text = String::new();
    for block in blocks.items() {
        text.push_str("@@\n");
        for line in block.get("lines").items() {
            text.push(match line.get("action").str() {
                "LINE_ACTION_INSERT" => '+',
                "LINE_ACTION_DELETE" => '-',
                _ => ' ',
            });
            text.push_str(&line.get("text").text());
            text.push('\n');
        }
    }
    json::escape(&text).into_owned().into()
}

impl Antigravity {
    fn step(&mut self, step: Json, ledger: &mut Ledger) {
        let (id, trajectory, status) =
            (step.get("id").str(), step.get("trajectory_id").str(), step.get("status").str());
        let finished = matches!(status, "DONE" | "ERROR" | "CANCELED");
        let is_new = match self.steps.get(id) {
            Some(was_finished) if was_finished || !finished => return,
            seen => seen.is_none(),
        };
        self.steps.insert(id, finished);
        let main = step.get("parent_trajectory_id").nonempty().is_none();
        if main && self.main.is_empty() {
            self.main = trajectory.into();
            ledger.apply(Event::Start { session: trajectory, model: "" });
        }
        // A call of an unknown tool, or with bad arguments, shows only as the system's complaint.
        let invalid = status == "ERROR" && step.get("error").str().contains("invalid tool call");
        if step.get("source").str() != "MODEL" && !invalid {
            self.mid_reply &= !main;
            self.last_status = step.get("http_code").count();
            if self.last_status > 0 {
                let error = step.get("error").str();
                let failure = Failure::new(error, self.last_status);
                let lost = !main && error.contains("terminated");
                ledger.apply(if lost { Event::SubagentLost(failure) } else { Event::Retrying(failure) });
            }
            return;
        }
        let call = step.get("tool_calls").items().next();
        // Denied calls, and those of some tools, come as text with no tool's name.
        let denied = call.is_none() && status == "ERROR";
        if main && is_new && !std::mem::replace(&mut self.mid_reply, true) {
            self.replies_by_steps += 1;
            mark_reply(self.replies_by_steps, ledger);
        }
        if !main && !self.parents.contains_key(trajectory) {
            let spawn = if self.spawns.is_empty() { trajectory.into() } else { self.spawns.remove(0) };
            self.parents.insert(trajectory.into(), spawn);
        }
        let parent = if main { "" } else { &self.parents[trajectory] };
        if finished {
            ledger.apply(Event::Text { text: step.get("thinking").str().into(), thinking: true, parent });
        }
        if call.is_none() && !denied && step.get("target").str() != "TARGET_ENVIRONMENT" {
            if finished {
                ledger.apply(Event::Text { text: step.get("content").str().into(), thinking: false, parent });
            }
            return;
        }
        let call = call.unwrap_or_default();
        let name = call.get("name").nonempty().unwrap_or("Unknown");
        let arguments = call.get("args");
        if !ledger.trajectory.knows(id) {
            let served = call.get("server_name").nonempty().map(|server| mcp_name(server, name));
            ledger.apply(tools::call_without(
                RESULT_ARGUMENTS,
                id,
                served.as_deref().unwrap_or(name),
                arguments,
                parent,
            ));
        }
        if is_new && name.ends_with("_subagent") {
            self.spawns.push(id.into());
        }
        if finished {
            let failed = status != "DONE" || arguments.get("exit_code").number().is_some_and(|code| code != 0.0);
            let mut output = step.get("error").or(arguments.get("combined_output")).content();
            if name == "edit_file" && !failed {
                output = hunks(arguments.get("diff_block"));
            }
            let outcome = if invalid { Outcome::Invalid } else { Outcome::failed_if(failed) };
            ledger.apply(Event::Result { id, output, outcome, timed: !is_new });
            self.spawns.retain(|spawn| !failed || spawn != id);
            // A denial can come before the other calls of its reply have appeared.
            if main && (invalid || !denied) && ledger.trajectory.counts.open == 0 {
                self.mid_reply = false;
                ledger.apply(Event::RoundOver);
            }
        }
    }

    fn usage(&mut self, line: Json, ledger: &mut Ledger) {
        for (trajectory, counts) in line.get("trajectories").entries() {
            let keys = ["prompt_token_count", "candidates_token_count", "", "cached_content_token_count"];
            let mut now = Tokens::read(counts, keys).without_cached_input();
            now.output += counts.get("thoughts_token_count").count();
            let before = self.used.entry(trajectory.into()).or_default();
            let more = now.minus(*before);
            *before = before.plus(more);
            // What is there before the first step was restored with the conversation.
            if more.total() == 0 || self.main.is_empty() {
                continue;
            }
            // Each request has a prompt, so output alone is more of the same reply.
            if trajectory == self.main && (more.total() > more.output || self.replies_by_usage == 0) {
                self.replies_by_usage += 1;
                // A call that finished before its reply's usage came may not be the last of its batch.
                self.mid_reply |= self.replies_by_usage == self.replies_by_steps;
                mark_reply(self.replies_by_usage, ledger);
            }
            ledger.apply(Event::Spent { model: "", usage: more.into() });
        }
    }

    fn result(&mut self, line: Json, ledger: &mut Ledger) {
        ledger.apply(Event::Start { session: line.get("conversation_id").str(), model: "" });
        match line.get("stop_reason").str() {
            "MAX_TOOL_CALLS_EXCEEDED" => ledger.apply(Event::Stopped(Stop::MaxToolCalls)),
            "MAX_MODEL_CALLS_EXCEEDED" => ledger.apply(Event::Stopped(Stop::MaxTurns)),
            reason if reason.ends_with("TOKENS_EXCEEDED") => ledger.apply(Event::Stopped(Stop::TokenBudget)),
            _ => {}
        }
        let error = line.get("error").present();
        if error.is_none() {
            // The last reply's usage may have come merged with the one before.
            ledger.apply(Event::Spent { model: "", usage: Tokens::default().into() });
        }
        ledger
            .apply(Event::End(error.map(|error| Failure::new(error.get("message").or(error).str(), self.last_status))));
    }
}
