//! The way from an agent's bytes to its ledger. Only the saved copy is redacted; the ledger reads the real text.

use std::borrow::Cow;
use std::fs::File;
use std::io;

use wide::u8x16;

use super::dialects::{Dialect, canonical};
use super::framing::{self, Framer, LONGEST_EVENT};
use super::json::{Parser, escape};
use super::ledger::Ledger;
use super::redact::{Mask, Redactor};
use super::stream_file::StreamFile;

/// How a hook or a bridge adds a canonical event to a stream of any dialect.
const WRAPPED: &str = r#"{"coder_eval":"#;

pub struct Reader {
    pub ledger: Ledger,
    dialect: Box<dyn Dialect>,
    raw: Option<StreamFile>,
    framer: Framer,
    parser: Parser,
}

impl Reader {
    pub fn new(dialect: Box<dyn Dialect>, mut ledger: Ledger, raw: Option<File>) -> Self {
        ledger.has_hook = !dialect.is_plain();
        let raw = raw.map(StreamFile::new);
        Self { ledger, dialect, raw, framer: Framer::default(), parser: Parser::default() }
    }

    pub fn add_secrets(&mut self, secrets: &[String]) {
        self.ledger.redactor.add(secrets);
    }

    /// Gives the control lines that the chunk completes.
    pub fn feed(&mut self, chunk: &[u8], now: Option<f64>) -> io::Result<Vec<String>> {
        self.ledger.clock.advance(now);
        if let Some(raw) = &mut self.raw {
            let clean = self.ledger.redactor.push(chunk, &mut Mask);
            raw.write(&clean, &self.ledger.redactor)?;
        }
        let mut framer = std::mem::take(&mut self.framer);
        let outcome = framer.push(chunk, |line| self.line(line, false));
        self.framer = framer;
        outcome?;
        Ok(std::mem::take(&mut self.ledger.controls))
    }

    pub fn read_request(&mut self, body: &[u8], model: &str) {
        self.dialect.read_request(body, &escape(model), &mut self.ledger);
    }

    pub fn finish(&mut self, now: Option<f64>) -> io::Result<()> {
        self.ledger.clock.advance(now);
        if let Some(mut raw) = self.raw.take() {
            let held = self.ledger.redactor.finish(&mut Mask);
            raw.write(&held, &self.ledger.redactor)?;
            raw.flush(&self.ledger.redactor)?;
        }
        let last = self.framer.take();
        if !last.is_empty() {
            self.line(&last, true)?;
        }
        self.dialect.finish(&mut self.ledger);
        self.ledger.count("long_lines", std::mem::take(&mut self.framer.long_lines));
        self.ledger.ended_by_eof |= self.dialect.is_plain() && !self.ledger.ended;
        self.ledger.ended |= self.ledger.ended_by_eof;
        self.ledger.finish();
        self.parser = Parser::default();
        Ok(())
    }

    fn line(&mut self, line: &[u8], unterminated: bool) -> io::Result<()> {
        let Self { ledger, dialect, parser, .. } = self;
        if !unterminated && dialect.skim(line, ledger) {
            ledger.events += 1;
            return Ok(());
        }
        let text = decoded(without_split_secret(line, &ledger.redactor));
        ledger.count("bad_utf8_lines", u64::from(matches!(text, Cow::Owned(_))));
        let is_event = parser
            .parse(text.strip_prefix('\u{feff}').unwrap_or(&text))
            .filter(|json| json.is_object())
            .is_some_and(|json| {
                if text.starts_with(WRAPPED) {
                    canonical::decode(json.get("coder_eval"), ledger)
                } else {
                    dialect.decode(json, ledger)
                }
            });
        if is_event {
            ledger.events += 1;
        } else if dialect.is_plain() && line.len() < LONGEST_EVENT {
            canonical::plain_text(&text, ledger);
        } else if !text.trim().is_empty() {
            let unparsed = if unterminated { "cut_lines" } else { "non_json_lines" };
            ledger.count(if parser.parse(&text).is_some() { "unknown_events" } else { unparsed }, 1);
        }
        ledger.trajectory.store.spill()
    }
}

/// A line that was cut may end in the start of a secret, which would not be recognised and masked later.
fn without_split_secret<'a>(line: &'a [u8], redactor: &Redactor) -> &'a [u8] {
    if !framing::is_full(line) {
        return line;
    }
    &line[..redactor.around(line, redactor.unfinished(line)).end]
}

/// Borrowed if the line is valid UTF-8.
fn decoded(line: &[u8]) -> Cow<'_, str> {
    // The lanes overlap at the end, where `is_ascii` would go on a byte at a time.
    let lanes = line.as_chunks::<16>().0.iter().chain(line.last_chunk());
    if lanes
        .map(|&lane| u8x16::from_array(lane))
        .reduce(|all, lane| all | lane)
        .is_some_and(|all| all.to_bitmask() == 0)
    {
        // SAFETY: every byte is ASCII. On a short line, finding that is several times as quick as `from_utf8`.
        return unsafe { str::from_utf8_unchecked(line) }.into();
    }
    str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::from)
}
