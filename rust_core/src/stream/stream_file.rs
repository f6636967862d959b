//! The saved copy of a stream. Whole secrets are already masked, but a model streams its text in pieces.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use memchr::memmem::{self, Finder};
use rustc_hash::FxHashMap;

use super::json::{Json, Parser};
use super::redact::{MASK, Redactor};

/// This many bytes of a secret's start tell it from ordinary text. Fewer than that are ever written.
const OPENING: usize = 8;

/// A longer line cannot be a streamed piece of text, so it is not held back until it ends.
const LONGEST_LINE: usize = 4 << 20;

/// A line that holds a streamed piece of text has one of these.
const PIECE_MARKS: [&str; 2] = ["delta\"", "_chunk\""];

pub struct StreamFile {
    file: File,
    /// A finder for the start of each secret, and the whole secret.
    openings: Vec<(Finder<'static>, Vec<u8>)>,
    unfinished_line: Vec<u8>,
    /// For each text that is being streamed, its end, if that may be the start of a secret.
    tails: FxHashMap<String, Vec<u8>>,
    parser: Parser,
}

impl StreamFile {
    pub fn new(file: File) -> Self {
        Self {
            file,
            openings: Vec::new(),
            unfinished_line: Vec::new(),
            tails: FxHashMap::default(),
            parser: Parser::default(),
        }
    }

    pub fn write(&mut self, mut bytes: &[u8], redactor: &Redactor) -> io::Result<()> {
        let opening = |secret: &[u8]| Finder::new(&secret[..OPENING.min(secret.len() * 3 / 4)]).into_owned();
        let added = redactor.needles().skip(self.openings.len());
        self.openings.extend(added.map(|secret| (opening(secret), secret.to_vec())));
        if self.openings.is_empty() {
            return self.file.write_all(bytes);
        }
        if let Some((first, last)) = memchr::memchr(b'\n', bytes).zip(memchr::memrchr(b'\n', bytes)) {
            self.unfinished_line.extend_from_slice(&bytes[..=first]);
            self.flush(redactor)?;
            self.lines(&bytes[first + 1..=last], redactor)?;
            bytes = &bytes[last + 1..];
        }
        self.unfinished_line.extend_from_slice(bytes);
        if self.unfinished_line.len() > LONGEST_LINE { self.flush(redactor) } else { Ok(()) }
    }

    pub fn flush(&mut self, redactor: &Redactor) -> io::Result<()> {
        let line = std::mem::take(&mut self.unfinished_line);
        self.lines(&line, redactor)
    }

    fn lines(&mut self, lines: &[u8], redactor: &Redactor) -> io::Result<()> {
        let mut written = 0;
        let mut seen = 0;
        let mut marks: Vec<_> = PIECE_MARKS.iter().flat_map(|mark| memmem::find_iter(lines, mark)).collect();
        marks.sort_unstable();
        for at in marks {
            if at < seen {
                continue;
            }
            let start = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |newline| newline + 1);
            seen = memchr::memchr(b'\n', &lines[at..]).map_or(lines.len(), |newline| at + newline);
            for span in self.spans(&lines[start..seen], redactor) {
                if start + span.start >= written {
                    self.file.write_all(&[&lines[written..start + span.start], MASK].concat())?;
                }
                written = written.max(start + span.end);
            }
        }
        self.file.write_all(&lines[written..])
    }

    /// The parts of a line to mask, in order: in its piece, and in any copy of the text so far.
    fn spans(&mut self, line: &[u8], redactor: &Redactor) -> Vec<Range<usize>> {
        let mut spans: Vec<_> = beginnings(&self.openings, line).collect();
        if let Some(json) = str::from_utf8(line).ok().and_then(|text| self.parser.parse(text)) {
            let Some(piece) = piece(json) else { return Vec::new() };
            let text = json.get("params").get("itemId").or(json.get("id")).str();
            let mut joined = self.tails.remove(text).unwrap_or_default();
            let before = joined.len();
            let at = piece.as_ptr().addr().wrapping_sub(line.as_ptr().addr());
            joined.extend_from_slice(piece.as_bytes());
            let continued = beginnings(&self.openings, &joined).filter(|run| run.start < before && run.end > before);
            // If the parser had to repair the line, the piece lies in a copy, so the whole line is masked.
            let place = |run: Range<usize>| if at < line.len() { at..at + run.end - before } else { 0..line.len() };
            spans.extend(continued.map(place));
            joined.drain(..redactor.unfinished(&joined));
            if !joined.is_empty() {
                self.tails.insert(text.into(), joined);
            }
        }
        spans.sort_unstable_by_key(|span| span.start);
        spans
    }
}

/// Each stretch of the data that matches the start of a secret, for at least the length of its opening.
fn beginnings(openings: &[(Finder<'static>, Vec<u8>)], data: &[u8]) -> impl Iterator<Item = Range<usize>> {
    openings.iter().flat_map(move |(opening, secret)| {
        opening
            .find_iter(data)
            .map(move |at| at..at + data[at..].iter().zip(secret).take_while(|(a, b)| a == b).count())
    })
}

/// The piece of streamed text in a line of Claude Code, Codex, Pi, Antigravity, Gemini CLI or an ACP agent.
fn piece(line: Json<'_>) -> Option<&str> {
    let block = line.get("event").get("delta");
    let places = [
        block.get("text").or(block.get("thinking")).or(block.get("partial_json")),
        line.get("params").get("delta"),
        line.get("params").get("update").get("content").get("text"),
        line.get("assistantMessageEvent").get("delta"),
        line.get("content_delta").or(line.get("thinking_delta")),
        if line.get("delta").is_true() { line.get("content") } else { Json::default() },
    ];
    places.into_iter().find_map(Json::nonempty)
}
