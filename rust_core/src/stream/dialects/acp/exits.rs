//! Finds the commands that exited with an error, which most agents report as completed.
//!
//! Some put the exit code in a call's raw output. Vibe and Gemini CLI tell only their model, so the gateway sees it.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::stream::event::Event;
use crate::stream::json::{Json, Parser, unescape};
use crate::stream::ledger::Ledger;

/// More commands than this are never in flight together.
const MOST_REMEMBERED: usize = 256;

/// Pairs the commands in the stream with those in the requests. Their ids differ, so they go by their text's hash.
#[derive(Default)]
pub struct Commands {
    /// The calls whose result the model has not yet been given, with their ids.
    untold: VecDeque<(u64, String)>,
    /// Whether a command failed, for one whose request was read before its line of the stream was.
    early: VecDeque<(u64, bool)>,
    /// The results that have been read, since a request may be sent again.
    seen: VecDeque<u64>,
    parser: Parser,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == MOST_REMEMBERED {
        list.pop_front();
    }
    list.push_back(item);
}

fn take_first<T>(list: &mut VecDeque<(u64, T)>, key: u64) -> Option<T> {
    let place = list.iter().position(|(known, _)| *known == key)?;
    list.remove(place).map(|(_, value)| value)
}

impl Commands {
    pub fn note_call(&mut self, command: &str, id: &str, ledger: &mut Ledger) {
        let key = FxBuildHasher.hash_one(command);
        match take_first(&mut self.early, key) {
            Some(true) => ledger.apply(Event::Failed(id)),
            Some(false) => {}
            None => remember(&mut self.untold, (key, id.into())),
        }
    }

    pub fn read_request(&mut self, request: Json, ledger: &mut Ledger) {
        let (place, parts) = last_round(request);
        for (index, &call) in parts.iter().enumerate() {
            let Some(command) = self.command_of(call) else { continue };
            let Some(result) = parts.iter().find(|part| id_of(**part) == id_of(call) && result_of(**part).is_some())
            else {
                continue;
            };
            let identity = FxBuildHasher.hash_one((place, index, call.raw()));
            if self.seen.contains(&identity) {
                continue;
            }
            remember(&mut self.seen, identity);
            let failed = result_of(*result).is_some_and(|result| self.shows_failure(&text_of(result)));
            let key = FxBuildHasher.hash_one(command.as_str());
            match take_first(&mut self.untold, key) {
                Some(id) if failed => ledger.apply(Event::Failed(&id)),
                Some(_) => {}
                None => remember(&mut self.early, (key, failed)),
            }
        }
    }

    fn command_of(&mut self, call: Json) -> Option<String> {
        let arguments = call.get("function").or(call).get("arguments").text();
        let given = call.get("input").or(call.get("args"));
        let input = if given.is_object() { given } else { self.parser.parse(&arguments)? };
        input.get("command").nonempty()?;
        Some(input.get("command").text().into())
    }

    fn shows_failure(&mut self, result: &str) -> bool {
        if let Some(json) = self.parser.parse(result).filter(|json| json.get("stdout").present().is_some()) {
            return has_error_code(json);
        }
        // Gemini CLI ends a result with these lines, so the command's own output cannot pass for them.
        let mut lines = result.lines().rev().skip_while(|line| line.starts_with("</"));
        if !lines.next().is_some_and(|line| line.starts_with("Process Group PGID: ")) {
            return false;
        }
        let line = lines.find(|line| !line.starts_with("Signal: ") && !line.starts_with("Background PIDs: "));
        let code = line.and_then(|line| line.strip_prefix("Exit Code: ")?.parse::<i64>().ok());
        code.is_some_and(|code| code != 0)
    }
}

pub fn update_shows_failure(update: Json) -> bool {
    let raw = update.get("rawOutput");
    let places = [raw, raw.get("metadata"), update.get("_meta").get("terminal_exit")];
    places.into_iter().chain(raw.get("contents").items()).any(has_error_code)
}

fn has_error_code(object: Json) -> bool {
    let keys = ["exitCode", "exit_code", "returncode", "exit"];
    keys.iter().any(|key| object.get(key).number().is_some_and(|code| code != 0.0))
}

/// The calls and results that a request ends with, in any API, and how many messages come before them.
fn last_round<'a>(request: Json<'a>) -> (usize, Vec<Json<'a>>) {
    let mut messages: Vec<_> =
        request.get("messages").or(request.get("input")).or(request.get("contents")).items().collect();
    let mut round = Vec::new();
    let mut has_calls = false;
    while let Some(message) = messages.pop() {
        let blocks = message.get("tool_calls").or(message.get("parts")).or(message.get("content")).items();
        let blocks = blocks.map(|block| block.get("functionCall").or(block.get("functionResponse")).or(block));
        let parts: Vec<_> =
            blocks.chain([message]).filter(|part| is_call(*part) || result_of(*part).is_some()).collect();
        let is_reply = matches!(message.get("role").str(), "assistant" | "model");
        let holds_calls = parts.iter().any(|part| is_call(*part));
        if !holds_calls && (has_calls || is_reply) {
            break;
        }
        has_calls |= holds_calls;
        round.extend(parts.into_iter().rev());
    }
    round.reverse();
    (messages.len(), round)
}

fn is_call(part: Json) -> bool {
    matches!(part.get("type").str(), "function" | "function_call" | "tool_use") || part.get("args").is_object()
}

fn result_of(part: Json<'_>) -> Option<Json<'_>> {
    if part.get("tool_call_id").or(part.get("tool_use_id")).present().is_some() {
        return Some(part.get("content"));
    }
    if part.get("type").str() == "function_call_output" {
        return Some(part.get("output"));
    }
    part.get("response").get("output").present()
}

fn id_of<'a>(part: Json<'a>) -> &'a str {
    part.get("call_id").or(part.get("tool_call_id")).or(part.get("tool_use_id")).or(part.get("id")).str()
}

fn text_of(result: Json) -> String {
    unescape(&result.content()).into_owned()
}
