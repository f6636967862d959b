//! What an agent writes in version 1 of the Agent Client Protocol.
//!
//! Agents report a session's tokens, a turn's or only one request's, so no count is read here: the gateway has them.

mod calls;
mod exits;

use std::mem::take;

use self::calls::Call;
use self::exits::Commands;
use super::Dialect;
use crate::stream::event::{Event, Failure, Outcome, Stop};
use crate::stream::json::{Json, Parser};
use crate::stream::ledger::Ledger;

const LONGEST_ASIDE: usize = 1 << 20;

/// Past this many open calls the oldest is given up, so that an agent that ends none costs linear time.
const MOST_OPEN_CALLS: usize = 1024;

#[derive(Default)]
pub struct Acp {
    /// The session is being opened. An agent that loads one tells its whole history again.
    is_opening: bool,
    /// The calls that have not ended, oldest first.
    open: Vec<Call>,
    /// Each call that started a sub-agent, with Copilot's name for that sub-agent once it is known.
    spawns: Vec<(String, String)>,
    /// The calls whose sub-agents are at work in the background. Qwen Code takes a turn of its own as each ends.
    background: Vec<String>,
    in_own_turn: bool,
    has_answered: bool,
    commands: Commands,
    aside: Aside,
    /// The requests with tools that have passed the gateway.
    requests: u64,
    replies: u64,
    mid_reply: bool,
    parser: Parser,
}

/// Chunks of thinking or of a sub-agent's text, which are not yet a message.
#[derive(Default)]
struct Aside {
    text: String,
    thinking: bool,
    parent: String,
}

impl Dialect for Acp {
    fn decode(&mut self, line: Json, ledger: &mut Ledger) -> bool {
        let method = line.get("method").text();
        let has_id = line.get("id").present().is_some();
        let params = line.get("params");
        match &*method {
            "" if !has_id => return false,
            "" => self.response(line, ledger),
            _ if self.is_opening => {}
            "session/update" => self.update(params.get("update"), ledger),
            "session/request_permission" => self.permission_request(params.get("toolCall"), ledger),
            "_qwencode/start_turn" => {
                self.in_own_turn = true;
                self.mid_reply = false;
                ledger.apply(Event::Start { session: "", model: "" });
            }
            "_qwencode/end_turn" => {
                self.in_own_turn = false;
                if self.has_answered {
                    self.end(params.get("reason").str(), ledger);
                }
            }
            _ => {}
        }
        if has_id {
            ledger.apply(Event::Control(line.raw().into()));
        }
        true
    }

    fn read_request(&mut self, body: &[u8], model: &str, ledger: &mut Ledger) {
        if ledger.ended {
            return;
        }
        self.requests += 1;
        if self.requests == 1 {
            ledger.asked_calls = Some(Default::default());
            // Any results in the first request belong to an earlier process.
            return ledger.apply(Event::Start { session: "", model });
        }
        if let Some(request) = str::from_utf8(body).ok().and_then(|text| self.parser.parse(text)) {
            self.commands.read_request(request, ledger);
        }
        if self.replies > 0 && !self.mid_reply && !self.has_open_call() {
            ledger.apply(Event::RoundOver);
        }
    }

    fn finish(&mut self, ledger: &mut Ledger) {
        self.flush_aside(ledger);
        for mut call in take(&mut self.open) {
            self.announce(&mut call, ledger);
        }
    }
}

impl Acp {
    /// The adapter sends one request at a time: to initialize, to open the session, and to prompt.
    fn response(&mut self, line: Json, ledger: &mut Ledger) {
        let result = line.get("result");
        if let Some(error) = line.get("error").present() {
            if !self.is_opening {
                self.finish(ledger);
                ledger.apply(Event::End(Some(failure(error))));
            }
        } else if result.get("protocolVersion").present().is_some() {
            self.is_opening = true;
            ledger.apply(Event::Version(result.get("agentInfo").get("version").str()));
        } else if let Some(reason) = result.get("stopReason").nonempty() {
            self.has_answered = true;
            if !self.in_own_turn || reason != "end_turn" {
                self.end(reason, ledger);
            }
        } else if !ledger.ended {
            self.is_opening = false;
            ledger.apply(Event::Start { session: result.get("sessionId").str(), model: "" });
        }
    }

    fn end(&mut self, reason: &str, ledger: &mut Ledger) {
        self.finish(ledger);
        ledger.has_background_work = reason == "end_turn" && !self.background.is_empty();
        ledger.apply(Event::Finished(reason));
        if reason == "max_turn_requests" {
            ledger.apply(Event::Stopped(Stop::MaxTurns));
        }
        ledger.apply(Event::End((reason == "cancelled").then(|| Failure::new("the turn was cancelled", 0))));
    }

    fn update(&mut self, update: Json, ledger: &mut Ledger) {
        let meta = update.get("_meta");
        if matches!(meta.get("source").str(), "background_task_completed" | "background_notification") {
            // This text is a notice of Qwen Code's, and not the model's.
            self.background.retain(|id| id != meta.get("backgroundTask").get("toolUseId").str());
            ledger.has_background_work &= !self.background.is_empty();
            return;
        }
        if ledger.ended {
            return;
        }
        match update.get("sessionUpdate").str() {
            "agent_message_chunk" => self.chunk(update, false, ledger),
            "agent_thought_chunk" => self.chunk(update, true, ledger),
            "tool_call" | "tool_call_update" => self.call(update, false, ledger),
            _ => {}
        }
    }

    /// The request may be all that an agent tells of a call's input. But Copilot may ask about a sub-agent's call
    /// before it says whose call that is.
    fn permission_request(&mut self, call: Json, ledger: &mut Ledger) {
        let is_known = self.open.iter().any(|open| open.id == call.get("toolCallId").str());
        if is_known || self.spawns.is_empty() {
            self.call(call, true, ledger);
        }
    }

    fn chunk(&mut self, update: Json, thinking: bool, ledger: &mut Ledger) {
        let text = update.get("content").get("text");
        if text.str().is_empty() {
            return;
        }
        // Copilot does not mark a sub-agent's text, but the main thread is silent while it waits for one.
        let parent = calls::parent_of(update).unwrap_or_else(|| self.waiting_for()).to_owned();
        if parent.is_empty() && !text.text().trim().is_empty() {
            self.act(ledger);
        }
        if self.aside.thinking != thinking || self.aside.parent != parent || self.aside.text.len() > LONGEST_ASIDE {
            self.flush_aside(ledger);
        }
        if parent.is_empty() && !thinking {
            return ledger.apply(Event::Piece(&text.text()));
        }
        self.aside.text.push_str(text.str());
        self.aside.thinking = thinking;
        self.aside.parent = parent;
    }

    fn flush_aside(&mut self, ledger: &mut Ledger) {
        let Aside { text, thinking, parent } = take(&mut self.aside);
        ledger.apply(Event::Text { text: text.into(), thinking, parent: &parent });
    }

    /// A call's first line may come before its input is known, so the ledger hears of it once that is.
    fn call(&mut self, update: Json, is_about_to_run: bool, ledger: &mut Ledger) {
        let id = update.get("toolCallId").str();
        let place = self.open.iter().rposition(|call| call.id == id);
        let mut call = match place {
            Some(place) => self.open.remove(place),
            None if id.is_empty() || ledger.trajectory.knows(id) => return,
            None => self.new_call(id, update, ledger),
        };
        call.merge(update);
        let status = update.get("status").str();
        if is_about_to_run || call.has_input() || !matches!(status, "pending" | "") {
            self.announce(&mut call, ledger);
        }
        if !matches!(status, "completed" | "failed") {
            return self.open.insert(place.unwrap_or(self.open.len()), call);
        }
        self.flush_aside(ledger);
        self.mid_reply &= !call.parent.is_empty();
        if status == "completed" && update.get("rawOutput").get("executionMode").str() == "background" {
            self.background.push(id.into());
        }
        let failed = status == "failed" || (call.tool == "Bash" && exits::update_shows_failure(update));
        let output = call.output.as_str().into();
        ledger.apply(Event::Result { id, output, outcome: Outcome::failed_if(failed), timed: true });
    }

    fn new_call(&mut self, id: &str, update: Json, ledger: &mut Ledger) -> Call {
        self.flush_aside(ledger);
        if self.open.len() >= MOST_OPEN_CALLS {
            let mut oldest = self.open.remove(0);
            self.announce(&mut oldest, ledger);
        }
        let mut parent = calls::parent_of(update).unwrap_or_default();
        if let Some(agent) = update.get("_meta").get("github.com/copilot").get("agentId").nonempty() {
            parent = self.spawner_of(agent);
        }
        let call = Call::new(id, parent);
        if call.parent.is_empty() {
            self.act(ledger);
        }
        call
    }

    fn announce(&mut self, call: &mut Call, ledger: &mut Ledger) {
        if !call.tool.is_empty() {
            return;
        }
        call.announce(&mut self.parser, ledger);
        if call.tool == "Agent" {
            self.spawns.push((call.id.clone(), String::new()));
        }
        if !call.command.is_empty() {
            self.commands.note_call(&call.command, &call.id, ledger);
        }
    }

    /// Copilot names a sub-agent, and not the call that started it. That is the oldest call with no sub-agent yet.
    fn spawner_of(&mut self, agent: &str) -> &str {
        let known = self.spawns.iter().rposition(|(_, name)| name == agent);
        let is_open = |id: &str| self.open.iter().any(|call| call.id == id);
        let waiting = || self.spawns.iter().position(|(id, name)| name.is_empty() && is_open(id));
        let Some(place) = known.or_else(waiting).or(self.spawns.len().checked_sub(1)) else { return "" };
        let (id, name) = &mut self.spawns[place];
        *name = agent.into();
        id
    }

    /// The call of the sub-agent that is at work, if one is.
    fn waiting_for(&self) -> &str {
        self.open.iter().rfind(|call| call.tool == "Agent").map_or("", |call| &call.id)
    }

    fn has_open_call(&self) -> bool {
        self.open.iter().any(|call| call.parent.is_empty())
    }

    /// The protocol marks no replies, so one starts with whatever follows a result. Some agents tell of a reply's
    /// calls one after another, and only the gateway shows that the model was not asked in between.
    fn act(&mut self, ledger: &mut Ledger) {
        let was_asked_again = self.requests > self.replies;
        let may_be_new = was_asked_again || (self.requests == 0 && !self.has_open_call());
        if !self.mid_reply && may_be_new {
            self.flush_aside(ledger);
            self.replies += 1;
            ledger.apply(Event::Reply { id: "", parent: "", model: "", usage: None });
            self.mid_reply = true;
        }
    }
}

/// The message is often only "Internal error", and the cause is in the data.
fn failure(error: Json) -> Failure {
    let data = error.get("data");
    let details = data.get("details").or(data.get("message")).or(data).content();
    let message = error.get("message").str();
    let status = data.get("status").or(error.get("code")).count();
    if details.is_empty() {
        Failure::new(message, status)
    } else {
        Failure::new(&format!("{message}: {details}"), status)
    }
}
