//! Each harness's lines, translated into canonical events. What those mean is the ledger's business.

mod acp;
mod antigravity;
pub mod canonical;
mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;
mod tools;

use super::event::Event;
use super::json::Json;
use super::ledger::Ledger;

pub trait Dialect: Send + Sync {
    /// Translates one line, and says whether it was an event that the dialect knows.
    fn decode(&mut self, line: Json, ledger: &mut Ledger) -> bool;

    /// Deals with a line by its first bytes alone, if it can. Many only repeat what other lines say.
    fn skim(&mut self, _line: &[u8], _ledger: &mut Ledger) -> bool {
        false
    }

    /// Learns what the stream leaves out from a request with tools, before the gateway admits it.
    fn read_request(&mut self, _body: &[u8], _model: &str, _ledger: &mut Ledger) {}

    /// Tells the ledger what it has held back, since the stream has ended.
    fn finish(&mut self, _ledger: &mut Ledger) {}

    /// The stream of an ordinary program: other text is its reply, it ends at EOF, and no hook sees its calls.
    fn is_plain(&self) -> bool {
        false
    }
}

pub const NAMES: [&str; 8] = ["acp", "antigravity", "canonical", "claude-code", "codex", "gemini", "opencode", "pi"];

pub fn named(name: &str) -> Option<Box<dyn Dialect>> {
    Some(match name {
        "acp" => Box::new(acp::Acp::default()),
        "antigravity" => Box::new(antigravity::Antigravity::default()),
        "canonical" => Box::new(canonical::Canonical),
        "claude-code" => Box::new(claude::Claude::default()),
        "codex" => Box::new(codex::Codex::default()),
        "gemini" => Box::new(gemini::Gemini::default()),
        "opencode" => Box::new(opencode::OpenCode::default()),
        "pi" => Box::new(pi::Pi::default()),
        _ => return None,
    })
}

#[inline(always)]
fn starts_with_any(line: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| line.starts_with(prefix.as_bytes()))
}

/// Reads the lists, of names or of objects with one, in which a harness's first line tells what it has loaded.
fn loaded(line: Json, ledger: &mut Ledger) {
    for kind in ["skills", "plugins", "mcp_servers"] {
        let Some(list) = line.get(kind).present() else { continue };
        let working =
            list.items().filter(|item| !matches!(item.get("status").str(), "failed" | "needs-auth" | "disabled"));
        ledger.apply(Event::Loaded(kind, working.filter_map(|item| item.get("name").or(item).nonempty()).collect()));
    }
}
