//! The canonical events: all that a dialect can say. Strings are JSON-escaped, and `""` stands for "not given".

use std::borrow::Cow;

use super::json::Escaped;
use super::usage::Usage;

/// In every event, `parent` is the call that spawned the sub-agent, and empty on the main thread.
pub enum Event<'a> {
    /// Work on a prompt begins, or is taken up again.
    Start {
        session: &'a str,
        model: &'a str,
    },
    /// What the harness says that it has loaded, by the summary's name for the kind.
    Loaded(&'static str, Vec<&'a str>),
    /// The version that the harness gives for itself.
    Version(&'a str),
    /// A model call. Said again under the same id, it is the same call, and its usage is a newer snapshot.
    Reply {
        id: &'a str,
        parent: &'a str,
        model: &'a str,
        usage: Option<Usage>,
    },
    /// Usage that belongs to no known reply.
    Spent {
        model: &'a str,
        usage: Usage,
    },
    /// Everything since the last totals, by model. It replaces what was reported piecemeal.
    Totals(Vec<(&'a str, Usage)>),
    Text {
        text: Escaped<'a>,
        thinking: bool,
        parent: &'a str,
    },
    /// A piece of the main thread's text, not escaped.
    Piece(&'a str),
    /// `parameters` is a JSON object.
    Call {
        id: &'a str,
        name: &'a str,
        parameters: Cow<'a, str>,
        parent: &'a str,
    },
    /// Without `timed`, the event's arrival says nothing about how long the call took.
    Result {
        id: &'a str,
        output: Escaped<'a>,
        outcome: Outcome,
        timed: bool,
    },
    /// The call failed, though its result, which may come before or after this, does not say so.
    Failed(&'a str),
    /// Calls of sub-agents that the stream only counts.
    UnseenCalls(u64),
    /// The calls of the main thread's reply are all done, and the next request is about to go.
    RoundOver,
    /// Why the main thread's latest reply ended, in the word of its provider or harness.
    Finished(&'a str),
    /// The harness says that a limit of its own stopped it.
    Stopped(Stop),
    /// A request failed, and the harness is trying again.
    Retrying(Failure),
    /// A sub-agent ended on a failed request. The main thread may go on without it.
    SubagentLost(Failure),
    End(Option<Failure>),
    /// A line that the adapter must see.
    Control(Cow<'a, str>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Success,
    Error,
    /// The harness refused it before any hook saw it: there is no such tool, or its arguments do not fit.
    Invalid,
    Blocked,
}

impl Outcome {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Error } else { Self::Success }
    }
}

#[derive(Clone, serde::Serialize)]
pub struct Failure {
    message: String,
    status: Option<u64>,
}

impl Failure {
    /// `status` is that of HTTP, and 0 when unknown.
    pub fn new(message: &str, status: u64) -> Self {
        Self {
            message: super::json::unescape(message).into_owned(),
            status: (100..600).contains(&status).then_some(status),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    MaxTurns,
    MaxToolCalls,
    TokenBudget,
    CostBudget,
    Question,
}

impl Stop {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTurns => "max_turns",
            Self::MaxToolCalls => "max_tool_calls",
            Self::TokenBudget => "token_budget",
            Self::CostBudget => "cost_budget",
            Self::Question => "question",
        }
    }
}

/// Why a reply ended before the model had finished it.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cutoff {
    Refusal,
    OutputLimit,
    ContextOverflow,
}

impl Cutoff {
    /// Reads a reply's stop reason. The names of each kind are ours, and then those of providers and harnesses.
    pub fn of(reason: &str) -> Option<Self> {
        match reason {
            "refusal" | "content_filter" | "content-filter" | "content_filtered" | "guardrail_intervened" => {
                Some(Self::Refusal)
            }
            "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" => Some(Self::Refusal),
            "output_limit" | "max_tokens" | "max_output_tokens" | "length" | "MAX_TOKENS" => Some(Self::OutputLimit),
            "context_overflow" | "model_context_window_exceeded" => Some(Self::ContextOverflow),
            _ => None,
        }
    }
}

pub fn mcp_name(server: &str, tool: &str) -> String {
    format!("mcp__{server}__{tool}")
}
