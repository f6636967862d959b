//! What the ledger has to say of a process as a whole.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Map, Value, json};

use super::Ledger;
use super::book::{Book, Charge, Sum};
use crate::stream::json::unescape;

impl Ledger {
    /// The stream and the gateway report the same requests. The gateway's figures count, unless it was bypassed.
    fn is_metered(&self) -> bool {
        self.metered.tokens.total() > 0 && self.metered.tokens.prompt() >= self.streamed.tokens.prompt()
    }

    pub(super) fn book(&self) -> &Book {
        if self.is_metered() { &self.metered } else { &self.streamed }
    }

    /// What the requests cost, or would have if they were not replayed. The harness may know a price that we lack.
    pub(super) fn list_usd(&self) -> f64 {
        if self.book().usd > 0.0 { self.book().usd } else { self.streamed.usd }
    }

    pub fn cost_usd(&self) -> f64 {
        if self.replayed { 0.0 } else { self.list_usd() }
    }

    fn total(&self) -> Sum {
        let streamed = Sum::of(&self.streamed.charges);
        let streamed = Sum { incomplete: streamed.incomplete || (self.turns > 0 && !self.reply_settled), ..streamed };
        if !self.is_metered() {
            return streamed;
        }
        let metered = Sum::of(&self.metered.charges);
        match metered.usd {
            Some(_) => metered,
            None => Sum {
                tokens: metered.tokens,
                incomplete: streamed.incomplete || streamed.tokens.total() < metered.tokens.total(),
                ..streamed
            },
        }
    }

    fn report(&self, sum: Sum) -> Value {
        if self.replayed && sum.tokens.total() > 0 {
            return Sum { usd: Some(0.0), incomplete: false, ..sum }.report();
        }
        sum.report()
    }

    pub fn summary(&mut self) -> io::Result<Value> {
        let said = self.trajectory.last_said()?;
        let is_final = (self.ended || self.reply_settled) && !self.trajectory.called_since_speaking();
        let charges = &self.book().charges;
        let counts = &self.trajectory.counts;
        let mut by_model = BTreeMap::<usize, Sum>::new();
        for charge in charges.iter().filter(|charge| charge.usage.tokens.total() > 0) {
            let sum = by_model.entry(charge.model).or_default();
            *sum = sum.with(charge);
        }
        let by_model = by_model.into_iter().map(|(model, sum)| (self.pricer.name(model), self.report(sum)));
        // The gateway knows a side request by its lack of tools, which says nothing if the agent itself has none.
        let is_side_request = |charge: &&Charge| charge.usage.side_request;
        let mut side_requests = Sum::default();
        if !charges.iter().all(|charge| is_side_request(&charge)) {
            side_requests = Sum::of(charges.iter().filter(is_side_request));
        }
        Ok(json!({
            "agent_output": said.as_deref().unwrap_or_default(),
            "final_text": said.as_ref().filter(|_| is_final),
            "question": self.question,
            "model_used": (!self.model.is_empty()).then(|| unescape(&self.model)),
            "assistant_turn_count": self.turns,
            "token_usage": self.report(self.total()),
            "usage_source": if self.is_metered() { "gateway" } else { "stream" },
            "usage_by_model": by_model.filter(|(name, _)| !name.is_empty()).collect::<Map<_, _>>(),
            "side_request_usage": self.report(side_requests),
            "tool_calls": counts.started,
            "failed_tool_calls": counts.failed,
            "subagent_tool_calls": counts.by_subagents,
            "blocked_tool_calls": counts.blocked,
            "skills_offered": self.loaded.get("skills"),
            "plugins_loaded": self.loaded.get("plugins"),
            "servers_loaded": self.loaded.get("mcp_servers"),
            "stream_anomalies": self.anomalies,
            "timing": self.clock.report(),
            "complete": self.ended,
            "said_done": self.ended && !self.ended_by_eof,
            "error": self.failure,
            "cutoff": self.cutoff.or(self.metered_cutoff),
            "response_broke_off": self.response_broke_off,
            "retrying": self.retrying,
            "lost_subagents": self.lost_subagents,
            "events": self.events,
            "harness_version": self.version,
            "session_id": self.session,
            "call_count": self.trajectory.call_count(),
            "message_count": self.trajectory.message_count(),
        }))
    }
}
