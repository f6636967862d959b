//! What the agent did and said: its tool calls and messages, in order.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::store::{Span, Store};
use crate::stream::event::Outcome;
use crate::stream::ids::Ids;
use crate::stream::json::unescape;

/// Where in the conversation, and when, something happened.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub parent: &'a str,
    pub turn: Option<u64>,
    pub now: Option<f64>,
}

struct Call {
    /// The fields that are known at the start, as JSON.
    head: Span,
    result: Option<(Outcome, Span)>,
    known_to_fail: bool,
    main: bool,
    /// Its place among the calls that the main thread asked for, from 1.
    number: u64,
    turn: Option<u64>,
    started: Option<f64>,
    duration: Option<f64>,
}

struct Message {
    head: Span,
    text: Span,
    turn: Option<u64>,
    calls_before: usize,
}

/// Tool calls of the main thread, unless the name says otherwise. A blocked call is in no other count.
#[derive(Default)]
pub struct Counts {
    pub started: u64,
    pub open: u64,
    pub failed: u64,
    pub blocked: u64,
    pub by_subagents: u64,
}

/// A call's slot is its place in `calls`. Its index, which callers see, is its place in `shown`.
#[derive(Default)]
pub struct Trajectory {
    pub store: Store,
    pub counts: Counts,
    /// The slots that changed, if anyone watches.
    pub updates: Option<BTreeSet<usize>>,
    calls: Vec<Call>,
    slots: Ids<usize>,
    shown: Vec<usize>,
    open: BTreeSet<usize>,
    messages: Vec<Message>,
    /// The main thread's latest run of text, which no call or reply interrupts.
    last_said: Vec<usize>,
}

fn parent_field(parent: &str) -> [&str; 3] {
    if parent.is_empty() { [r#""parent_tool_id":null"#, "", ""] } else { [r#""parent_tool_id":""#, parent, "\""] }
}

impl Trajectory {
    pub fn knows(&self, id: &str) -> bool {
        self.slots.get(id).is_some()
    }

    pub fn number(&self, id: &str) -> Option<u64> {
        self.slots.get(id).map(|slot| self.calls[slot].number)
    }

    pub fn start(&mut self, id: &str, name: &str, parameters: &str, place: Place) {
        let slot = self.calls.len();
        self.slots.insert(id, slot);
        let parameters = if parameters.starts_with('{') { parameters } else { "{}" };
        let [a, b, c] = parent_field(place.parent);
        let head = [r#"{"tool_name":""#, name, r#"","tool_id":""#, id, r#"","parameters":"#, parameters, ",", a, b, c];
        let (head, main) = (self.store.add(&head), place.parent.is_empty());
        let number = self.counts.started + self.counts.blocked + 1;
        self.calls.push(Call {
            head,
            result: None,
            known_to_fail: false,
            main,
            number,
            turn: place.turn,
            started: place.now,
            duration: None,
        });
        self.shown.push(slot);
        self.open.insert(slot);
        self.counts.started += u64::from(main);
        self.counts.open += u64::from(main);
        self.counts.by_subagents += u64::from(!main);
        self.updates.as_mut().map(|updates| updates.insert(slot));
    }

    /// Keeps a call's first result. Gives whether the call is the main thread's, or nothing if none was open.
    pub fn end(&mut self, id: &str, output: &str, outcome: Outcome, now: Option<f64>) -> Option<bool> {
        let slot = self.open.take(&self.slots.get(id)?)?;
        let call = &mut self.calls[slot];
        let main = call.main;
        let outcome = if call.known_to_fail && outcome == Outcome::Success { Outcome::Error } else { outcome };
        call.result = Some((outcome, self.store.add(&[output])));
        call.duration = now.zip(call.started).map(|(end, start)| end - start);
        self.counts.open -= u64::from(main);
        self.counts.failed += u64::from(main && matches!(outcome, Outcome::Error | Outcome::Invalid));
        self.updates.as_mut().map(|updates| updates.insert(slot));
        if outcome == Outcome::Blocked {
            self.hide(slot);
        }
        Some(main)
    }

    pub fn fail(&mut self, id: &str) {
        let Some(call) = self.slots.get(id).map(|slot| &mut self.calls[slot]) else { return };
        call.known_to_fail = true;
        if let Some((outcome @ Outcome::Success, _)) = &mut call.result {
            *outcome = Outcome::Error;
            self.counts.failed += u64::from(call.main);
        }
    }

    /// Takes out the calls past the cap that never ran. An open one was waiting at the gate when the agent was stopped,
    /// and one that failed in spite of a gate was refused before it came there.
    pub fn block_calls_past(&mut self, cap: u64, gated: bool) {
        let kinds = [None, Some(Outcome::Invalid), Some(Outcome::Error)];
        for &kind in &kinds[..if gated { 3 } else { 1 }] {
            let is_of_kind = |call: &Call| call.main && call.result.map(|(outcome, _)| outcome) == kind;
            let latest = self.shown.iter().rev().copied().filter(|&slot| is_of_kind(&self.calls[slot]));
            for slot in latest.take(self.counts.started.saturating_sub(cap) as usize).collect::<Vec<_>>() {
                self.counts.open -= u64::from(self.open.remove(&slot));
                self.counts.failed -= u64::from(kind.is_some());
                self.hide(slot);
            }
        }
    }

    fn hide(&mut self, slot: usize) {
        let main = self.calls[slot].main;
        self.shown.remove(self.index(slot));
        self.updates.as_mut().map(|updates| updates.remove(&slot));
        self.counts.started -= u64::from(main);
        self.counts.blocked += u64::from(main);
        self.counts.by_subagents -= u64::from(!main);
    }

    pub fn say(&mut self, text: &str, thinking: bool, place: Place) {
        let [a, b, c] = parent_field(place.parent);
        let head = self.store.add(&[if thinking { r#"{"kind":"thinking","# } else { r#"{"kind":"text","# }, a, b, c]);
        let message = Message { head, text: self.store.add(&[text]), turn: place.turn, calls_before: self.calls.len() };
        if !thinking && place.parent.is_empty() {
            let last = self.last_said.last().map(|&index| &self.messages[index]);
            if last.is_some_and(|last| last.turn != message.turn) || self.called_since_speaking() {
                self.last_said.clear();
            }
            self.last_said.push(self.messages.len());
        }
        self.messages.push(message);
    }

    pub fn called_since_speaking(&self) -> bool {
        let since = self.last_said.last().map_or(0, |&index| self.messages[index].calls_before);
        self.calls[since..].iter().any(|call| call.main)
    }

    pub fn last_said(&mut self) -> io::Result<Option<String>> {
        let mut parts = Vec::new();
        for &index in &self.last_said {
            let mut text = Vec::new();
            self.store.copy(self.messages[index].text, &mut text)?;
            parts.push(unescape(&String::from_utf8_lossy(&text)).into_owned());
        }
        Ok((!parts.is_empty()).then(|| parts.join("\n")))
    }

    fn index(&self, slot: usize) -> usize {
        self.shown.partition_point(|&earlier| earlier < slot)
    }

    pub fn call_count(&self) -> usize {
        self.shown.len()
    }

    pub fn message_count(&self) -> usize {
        self.messages.len()
    }

    pub fn open_calls(&self) -> Vec<usize> {
        self.open.iter().map(|&slot| self.index(slot)).collect()
    }

    pub fn take_updates(&mut self) -> Vec<usize> {
        let slots = self.updates.as_mut().map(std::mem::take).unwrap_or_default();
        slots.into_iter().map(|slot| self.index(slot)).collect()
    }

    pub fn write_call<W: Write>(&mut self, index: usize, out: &mut W) -> io::Result<()> {
        let call = &self.calls[self.shown[index]];
        self.store.copy(call.head, out)?;
        field(out, "sequence_number", index)?;
        field(out, "assistant_turn_index", call.turn)?;
        field(out, "started_ms", call.started.map(super::clock::rounded))?;
        field(out, "duration_ms", call.duration.map(super::clock::rounded))?;
        let Some((outcome, output)) = call.result else {
            return out.write_all(br#","result_status":"unknown","result_summary":null}"#);
        };
        field(out, "result_status", if outcome == Outcome::Success { "success" } else { "error" })?;
        out.write_all(br#","result_summary":""#)?;
        self.store.copy(output, out)?;
        out.write_all(b"\"}")
    }

    pub fn write_message<W: Write>(&mut self, index: usize, out: &mut W) -> io::Result<()> {
        let message = &self.messages[index];
        self.store.copy(message.head, out)?;
        field(out, "calls_before", self.index(message.calls_before))?;
        field(out, "assistant_turn_index", message.turn)?;
        out.write_all(br#","text":""#)?;
        self.store.copy(message.text, out)?;
        out.write_all(b"\"}")
    }
}

fn field(out: &mut impl Write, key: &str, value: impl serde::Serialize) -> io::Result<()> {
    write!(out, ",\"{key}\":")?;
    Ok(serde_json::to_writer(out, &value)?)
}

/// A JSON array with each item on a line that starts with a tab, so that a reader can skip them unparsed.
pub fn write_array<W: Write>(
    out: &mut W,
    count: usize,
    mut item: impl FnMut(usize, &mut W) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(b"[")?;
    for index in 0..count {
        out.write_all(if index == 0 { b"\n\t" } else { b"\n\t," })?;
        item(index, out)?;
    }
    out.write_all(if count == 0 { b"]" } else { b"\n]" })?;
    out.flush()
}
