//! The one place where events get their meaning: calls, turns, usage, time and limits.

mod book;
mod clock;
mod limits;
mod store;
mod summary;
mod trajectory;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub use self::book::Rates;
use self::book::{Book, Pricer};
use self::clock::{Clock, Phase};
pub use self::limits::Limits;
use self::trajectory::Place;
pub use self::trajectory::{Trajectory, write_array};
use super::asked::AskedCalls;
use super::event::{Cutoff, Event, Failure, Outcome, Stop, mcp_name};
use super::ids::Ids;
use super::json::{Parser, escape, unescape};
use super::redact::Redactor;
use super::usage::Usage;

/// What a hook tells a call that it blocks.
const CAP_MESSAGE: &str = "coder-eval: tool call cap reached";

/// Of text that comes in pieces, such as a program's plain output, only this much of the end is sure to be kept.
const LONGEST_TEXT: usize = 1 << 20;

#[derive(Default)]
pub struct Options {
    pub model: Option<String>,
    pub rates: Option<Rates>,
    pub ignore_reported_costs: bool,
    pub secrets: Vec<String>,
    pub mcp_servers: Vec<String>,
    pub spill_dir: Option<PathBuf>,
    pub watch: bool,
    pub limits: Limits,
}

#[derive(Default)]
pub struct Ledger {
    pub trajectory: Trajectory,
    pub stop: Option<Stop>,
    pub ended: bool,
    /// A plain program's output has ended, though no event said that the program was done.
    pub(super) ended_by_eof: bool,
    /// A command runs in the background, and its end would start the agent again.
    pub has_background_work: bool,
    pub(super) clock: Clock,
    pub(super) redactor: Redactor,
    pub(super) controls: Vec<String>,
    pub(super) events: u64,
    /// Kept only for a dialect that wants them.
    pub(super) asked_calls: Option<AskedCalls>,
    mcp_servers: Vec<String>,
    /// The harness holds calls past the cap at a hook, so there is no hurry to stop it.
    pub(super) has_hook: bool,
    limits: Limits,
    anomalies: BTreeMap<&'static str, u64>,
    failure: Option<Failure>,
    retrying: Option<Failure>,
    lost_subagents: Vec<Failure>,
    /// How the latest reply was cut off, if it was: as the stream tells it, and as the gateway saw it.
    cutoff: Option<Cutoff>,
    metered_cutoff: Option<Cutoff>,
    /// The latest response that passed the gateway ended before its last event.
    response_broke_off: bool,
    has_metered_main_request: bool,
    session: Option<String>,
    version: Option<String>,
    loaded: BTreeMap<&'static str, Vec<String>>,
    question: Option<String>,
    /// Text that has come in pieces, and is not yet a message.
    pieces: String,

    pricer: Pricer,
    /// The usage that the stream reported.
    streamed: Book,
    /// The usage that the gateway saw.
    metered: Book,
    replayed: bool,
    /// The main thread's model, still escaped.
    model: String,
    /// Each reply's place in the streamed book.
    replies: Ids<Option<usize>>,
    turns: u64,
    /// Where a stream marks no replies, one starts with whatever the model does first after a result.
    marks_replies: bool,
    mid_reply: bool,
    reply_made_calls: bool,
    /// The final usage of the main thread's latest reply is known.
    reply_settled: bool,
}

impl Ledger {
    pub fn new(options: Options) -> Self {
        let mut ledger = Self {
            limits: options.limits,
            mcp_servers: options.mcp_servers,
            model: escape(&options.model.unwrap_or_default()).into_owned(),
            redactor: Redactor::new(&options.secrets),
            ..Self::default()
        };
        ledger.pricer.rates = options.rates;
        ledger.pricer.ignores_reports = options.ignore_reported_costs;
        ledger.trajectory.store.folder = options.spill_dir;
        ledger.trajectory.updates = options.watch.then(Default::default);
        ledger
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Control(line) => return self.controls.push(line.into_owned()),
            Event::Start { session, model } => self.start(session, model),
            Event::Loaded(kind, names) => {
                self.loaded.insert(kind, names.into_iter().map(|name| unescape(name).into_owned()).collect());
            }
            Event::Version(version) => self.version = (!version.is_empty()).then(|| unescape(version).into_owned()),
            Event::Reply { id, parent, model, usage } => self.reply(id, parent, model, usage),
            Event::Spent { model, usage } => {
                self.charge(None, model, usage);
                self.reply_settled = true;
            }
            Event::Totals(totals) => {
                let totals: Vec<_> =
                    totals.into_iter().map(|(model, usage)| (self.model_or_main(model), usage)).collect();
                self.streamed.close(&totals, &mut self.pricer);
                self.reply_settled = true;
                self.check_budgets(Ordering::is_gt);
            }
            Event::Text { text, .. } if text.is_empty() => {}
            Event::Text { text, thinking, parent } => {
                self.flush_pieces();
                let place = self.act(parent);
                self.trajectory.say(&text, thinking, place);
            }
            Event::Piece(piece) => self.piece(piece),
            Event::Call { id, name, parameters, parent } => self.call(id, name, &parameters, parent),
            Event::Result { id, output, outcome, timed } => self.result(id, &output, outcome, timed),
            Event::Failed(id) => self.trajectory.fail(id),
            Event::UnseenCalls(count) => self.trajectory.counts.by_subagents += count,
            Event::RoundOver => {
                self.check_call_cap(true);
                self.check_turn_cap();
            }
            Event::Finished(reason) => self.cutoff = Cutoff::of(reason),
            Event::Stopped(reason) => self.stop_if(true, reason),
            Event::Retrying(failure) => {
                self.ended = false;
                self.cutoff = None;
                self.retrying = Some(failure);
            }
            Event::SubagentLost(failure) => self.lost_subagents.push(failure),
            Event::End(failure) => {
                self.flush_pieces();
                self.apply(Event::RoundOver);
                self.ended = true;
                self.failure = failure;
                self.mid_reply = false;
            }
        }
        self.check_call_cap(false);
        let working = if self.trajectory.counts.open > 0 { Phase::Tools } else { Phase::Generation };
        self.clock.enter(if self.ended { Phase::Teardown } else { working });
    }

    /// Whether this is some harness's name for a tool of a declared MCP server.
    pub(super) fn is_mcp_tool(&self, name: &str) -> bool {
        matches!(canonical_mcp_name(name, &self.mcp_servers), Cow::Owned(_))
    }

    pub(super) fn count(&mut self, anomaly: &'static str, times: u64) {
        if times > 0 {
            *self.anomalies.entry(anomaly).or_default() += times;
        }
    }

    pub(super) fn finish(&mut self) {
        self.flush_pieces();
        self.check_call_cap(self.trajectory.counts.blocked > 0);
        self.check_call_cap(false);
        self.check_budgets(Ordering::is_gt);
        if let Some(cap) = self.limits.max_tool_calls.filter(|_| self.has_hook || self.stop.is_some()) {
            self.trajectory.block_calls_past(cap, self.has_hook);
        }
    }

    fn start(&mut self, session: &str, model: &str) {
        if !session.is_empty() {
            self.session = Some(unescape(session).into_owned());
        }
        if !model.is_empty() {
            self.model = model.into();
        }
        self.ended = false;
    }

    fn reply(&mut self, id: &str, parent: &str, model: &str, usage: Option<Usage>) {
        let known = self.replies.get(id);
        let main = parent.is_empty();
        if known.is_none() || usage.is_some_and(|usage| !usage.provisional) {
            self.retrying = None;
        }
        if main && known.is_none() {
            self.marks_replies = true;
            self.begin_turn();
            self.reply_settled = false;
        }
        if main && !model.is_empty() && model != self.model {
            self.model = model.into();
        }
        let place = usage.map(|usage| self.charge(known.flatten(), model, usage)).or(known.flatten());
        self.reply_settled |= main && usage.is_some_and(|usage| !usage.provisional);
        if !id.is_empty() && known != Some(place) {
            self.replies.insert(id, place);
        }
    }

    fn begin_turn(&mut self) {
        self.flush_pieces();
        self.check_call_cap(true);
        self.check_budgets(Ordering::is_gt);
        self.turns += 1;
        self.stop_if(self.limits.max_turns.is_some_and(|cap| self.turns > cap), Stop::MaxTurns);
        self.mid_reply = true;
        self.reply_made_calls = false;
        self.ended = false;
        self.cutoff = None;
        self.failure = None;
        self.retrying = None;
    }

    /// Notes that the model says or calls something, and gives the place of it.
    fn act<'a>(&mut self, parent: &'a str) -> Place<'a> {
        if parent.is_empty() && !self.marks_replies && !self.mid_reply {
            self.begin_turn();
        }
        Place { parent, turn: if parent.is_empty() { self.turns as u32 } else { 0 }, now: self.clock.now }
    }

    fn piece(&mut self, piece: &str) {
        // What a program prints once it has said that it is done starts nothing new.
        if !self.ended && !piece.trim().is_empty() {
            self.act("");
        }
        self.pieces.push_str(piece);
        if self.pieces.len() > 2 * LONGEST_TEXT {
            let cut = self.pieces.floor_char_boundary(self.pieces.len() - LONGEST_TEXT);
            // A secret is kept whole, since a part of it would not be recognised and masked later.
            let dropped = self.redactor.around(self.pieces.as_bytes(), cut).start;
            self.pieces.drain(..dropped);
            self.count("dropped_text_bytes", dropped as u64);
        }
    }

    fn flush_pieces(&mut self) {
        if self.pieces.is_empty() {
            return;
        }
        if !self.pieces.trim().is_empty() {
            let place = Place { parent: "", turn: self.turns as u32, now: self.clock.now };
            self.trajectory.say(&escape(self.pieces.trim_end_matches(['\r', '\n'])), false, place);
        }
        self.pieces.clear();
    }

    fn call(&mut self, id: &str, name: &str, parameters: &str, parent: &str) {
        if !id.is_empty() && self.trajectory.knows(id) {
            return;
        }
        self.flush_pieces();
        let place = self.act(parent);
        let name = &*canonical_mcp_name(name, &self.mcp_servers);
        self.trajectory.start(id, name, parameters, place);
        self.reply_made_calls |= parent.is_empty();
        if parent.is_empty() && matches!(name, "AskUserQuestion" | "AskUser") && self.stop.is_none() {
            self.stop = Some(Stop::Question);
            self.question = Some(question(parameters));
        }
    }

    fn result(&mut self, id: &str, output: &str, outcome: Outcome, timed: bool) {
        let outcome = match outcome {
            Outcome::Blocked if self.limits.max_tool_calls.is_none() => Outcome::Error,
            Outcome::Error if self.limits.max_tool_calls.is_some() && output.contains(CAP_MESSAGE) => Outcome::Blocked,
            other => other,
        };
        match self.trajectory.end(id, output, outcome, self.clock.now.filter(|_| timed)) {
            Some(main) => self.mid_reply &= !main,
            None => self.count("results_without_a_call", u64::from(!self.trajectory.knows(id))),
        }
    }

    fn model_or_main(&mut self, model: &str) -> usize {
        self.pricer.model(if model.is_empty() { &self.model } else { model })
    }

    fn charge(&mut self, place: Option<usize>, model: &str, usage: Usage) -> usize {
        let earlier = place.filter(|_| model.is_empty()).map(|place| self.streamed.charges[place].model);
        let model = earlier.unwrap_or_else(|| self.model_or_main(model));
        let place = self.streamed.enter(place, model, usage, &mut self.pricer);
        if !usage.provisional {
            self.check_budgets(Ordering::is_gt);
        }
        place
    }

    /// Notes how a response that passed the gateway ended. An agent without tools makes only side requests.
    pub(super) fn meter_ending(&mut self, cutoff: Option<Cutoff>, is_broken: bool, side_request: bool) {
        self.has_metered_main_request |= !side_request;
        if !side_request || !self.has_metered_main_request {
            self.metered_cutoff = cutoff;
            self.response_broke_off = is_broken;
        }
    }

    /// Enters what the gateway saw of one response, under the first of the model's names that has a price.
    pub(super) fn meter(&mut self, place: Option<usize>, names: [&str; 2], usage: Usage, replayed: bool) -> usize {
        let models = names.map(|name| self.model_or_main(name));
        let model = models.into_iter().find(|&model| !self.pricer.tiers(model, true).is_empty()).unwrap_or(models[0]);
        let place = self.metered.enter(place, model, usage, &mut self.pricer);
        self.replayed = replayed;
        if !usage.provisional {
            self.check_budgets(Ordering::is_gt);
        }
        place
    }
}

/// Spells a tool of a declared MCP server as Claude Code does, where another harness had its own way.
fn canonical_mcp_name<'a>(name: &'a str, servers: &[String]) -> Cow<'a, str> {
    let matches = servers.iter().filter_map(|server| {
        let prefixes = [
            format!("mcp__{}__", server.replace('-', "_")),
            format!("mcp_{server}_"),
            format!("{server}_"),
            format!("{server}-"),
        ];
        let tool = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some((server, tool))
    });
    match matches.max_by_key(|(server, _)| server.len()) {
        Some((server, tool)) => mcp_name(server, tool).into(),
        None => name.into(),
    }
}

fn question(parameters: &str) -> String {
    let mut parser = Parser::default();
    let asked = parser.parse(parameters).unwrap_or_default();
    let texts = asked.get("questions").items().chain([asked]).filter_map(|one| one.get("question").or(one).nonempty());
    let text = super::json::join(texts);
    if text.is_empty() { parameters.into() } else { unescape(&text).into_owned() }
}
