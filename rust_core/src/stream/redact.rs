//! Removes the values of credentials from bytes, however those are cut into chunks.

use std::borrow::Cow;

use memchr::memmem::Finder;

use super::json::escape;

pub const MASK: &[u8] = b"[redacted]";

/// A shorter value is a placeholder such as `test`, and masking it would mangle ordinary text.
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct Redactor {
    secrets: Vec<Finder<'static>>,
    /// The end of the last chunk, which may be the start of a secret.
    held: Vec<u8>,
    /// How many of the held bytes belong to a secret whose mask has been given out.
    masked: usize,
}

impl Redactor {
    pub fn new(secrets: &[String]) -> Self {
        let mut redactor = Self::default();
        redactor.add(secrets);
        redactor
    }

    pub fn add(&mut self, secrets: &[String]) {
        for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST) {
            for form in [secret, &*escape(secret)].map(str::as_bytes) {
                if self.secrets().all(|known| known != form) {
                    self.secrets.push(Finder::new(form).into_owned());
                }
            }
        }
    }

    /// Redacts a complete text, which is borrowed back if it holds no secret.
    pub fn whole<'a>(&self, data: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask(data, data.len(), 0).0
    }

    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        if self.held.is_empty() {
            return self.release(chunk);
        }
        let joined = [&self.held, chunk].concat();
        self.release(&joined).into_owned().into()
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let (held, masked) = (std::mem::take(&mut self.held), std::mem::take(&mut self.masked));
        self.mask(&held, held.len(), masked).0.into_owned()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        self.secrets.iter().map(Finder::needle)
    }

    /// Where the end of the data begins that may be the start of a secret.
    pub fn unfinished(&self, data: &[u8]) -> usize {
        let starts = self.secrets().filter_map(|secret| {
            (data.len().saturating_sub(secret.len() - 1)..data.len())
                .find(|&at| data[at] == secret[0] && secret.starts_with(&data[at..]))
        });
        starts.min().unwrap_or(data.len())
    }

    fn release<'a>(&mut self, data: &'a [u8]) -> Cow<'a, [u8]> {
        let until = self.unfinished(data);
        let (clean, masked) = self.mask(data, until, self.masked);
        (self.held, self.masked) = (data[until..].to_vec(), masked.saturating_sub(until));
        clean
    }

    /// Gives `data[done..until]` with one mask for each run of overlapping secrets, and where the last run ends.
    fn mask<'a>(&self, data: &'a [u8], until: usize, mut done: usize) -> (Cow<'a, [u8]>, usize) {
        let mut found = Vec::new();
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(at) = secret.find(&data[from..]).map(|at| from + at).filter(|&at| at < until) {
                found.push((at, at + secret.needle().len()));
                from = at + 1;
            }
        }
        if found.is_empty() {
            return (data[done.min(until)..until].into(), done);
        }
        found.sort_unstable();
        let mut clean = Vec::with_capacity(until);
        for (start, end) in found {
            if start >= done {
                clean.extend_from_slice(&data[done..start]);
                clean.extend_from_slice(MASK);
            }
            done = done.max(end);
        }
        clean.extend_from_slice(&data[done.min(until)..until]);
        (clean.into(), done)
    }
}
