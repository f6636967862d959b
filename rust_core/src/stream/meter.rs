//! Reads the usage in a model API's response as it passes through the gateway.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;

use super::framing::Framer;
use super::json::{Json, Parser, escape};
use super::ledger::Ledger;
use super::usage::{Tokens, Usage};

const LARGEST_BODY: usize = 64 << 20;

enum Body {
    ServerSentEvents(Framer),
    /// Amazon's binary framing, as Bedrock streams.
    EventStream(Vec<u8>),
    Whole(Vec<u8>),
}

pub struct Meter {
    body: Body,
    reading: Reading,
}

#[derive(Default)]
struct Reading {
    /// The model as it was asked for, and as the response names it.
    models: [String; 2],
    aside: bool,
    replayed: bool,
    place: Option<usize>,
    failure: Option<String>,
}

impl Meter {
    pub fn new(content_type: &str, model: &str, has_tools: bool, replayed: bool) -> Self {
        let body = match content_type {
            kind if kind.contains("event-stream") => Body::ServerSentEvents(Framer::default()),
            kind if kind.contains("eventstream") => Body::EventStream(Vec::new()),
            _ => Body::Whole(Vec::new()),
        };
        let models = [escape(model).into_owned(), String::new()];
        Self { body, reading: Reading { models, aside: !has_tools, replayed, ..Reading::default() } }
    }

    pub fn feed(&mut self, chunk: &[u8], ledger: &mut Ledger) {
        match &mut self.body {
            Body::ServerSentEvents(framer) => {
                let Ok(()) = framer.push::<std::convert::Infallible>(chunk, |line| {
                    line.strip_prefix(b"data:").inspect(|data| self.reading.document(data, ledger));
                    Ok(())
                });
            }
            Body::EventStream(bytes) | Body::Whole(bytes) if bytes.len() > LARGEST_BODY => {}
            Body::EventStream(bytes) => {
                bytes.extend_from_slice(chunk);
                let mut rest = &bytes[..];
                while let Some((headers, payload)) = take_frame(&mut rest) {
                    self.reading.frame(headers, payload, ledger);
                }
                bytes.drain(..bytes.len() - rest.len());
            }
            Body::Whole(bytes) => bytes.extend_from_slice(chunk),
        }
    }

    /// Gives the error that the provider put inside the response, if it did.
    pub fn finish(&mut self, ledger: &mut Ledger) -> Option<String> {
        match &mut self.body {
            Body::ServerSentEvents(_) => self.feed(b"\n", ledger),
            Body::EventStream(_) => {}
            Body::Whole(bytes) => self.reading.document(&std::mem::take(bytes), ledger),
        }
        if self.reading.place.is_none() {
            // The reply never gave its usage, so the cost is not complete.
            self.reading.enter(Tokens::default(), true, ledger);
        }
        self.reading.failure.take()
    }
}

/// A frame is its length, its headers' length, a checksum, the headers, the payload and another checksum.
fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let length = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (total, headers) = (length(0)?, length(4)?);
    bytes.split_off(..total)?.get(12..total.checked_sub(4)?)?.split_at_checked(headers)
}

impl Reading {
    fn frame(&mut self, headers: &[u8], payload: &[u8], ledger: &mut Ledger) {
        let text = String::from_utf8_lossy(payload);
        if memmem::find(headers, b":exception-type").is_some() {
            self.failure = Some(text.into_owned());
            return;
        }
        // InvokeModel wraps the model's own event, and Converse does not.
        let wrapped = Parser::default()
            .parse(&text)
            .and_then(|json| json.get("bytes").nonempty().map(|bytes| BASE64_STANDARD.decode(bytes.replace('\\', ""))));
        self.document(wrapped.and_then(Result::ok).as_deref().unwrap_or(payload), ledger);
    }

    fn document(&mut self, bytes: &[u8], ledger: &mut Ledger) {
        if memmem::find(bytes, b"\"usage").is_none() && memmem::find(bytes, b"\"error\"").is_none() {
            return;
        }
        let (text, mut parser) = (String::from_utf8_lossy(bytes), Parser::default());
        let document = parser.parse(&text).unwrap_or_default();
        // Gemini streams as one array when it is not asked for server-sent events.
        document.items().chain([document]).for_each(|event| self.event(event, ledger));
    }

    fn event(&mut self, event: Json, ledger: &mut Ledger) {
        let kind = event.get("type").str();
        let reply = if kind == "message_start" { event.get("message") } else { event.get("response").or(event) };
        if let Some(error) = reply.get("error").present().or((kind == "error").then_some(event)) {
            self.failure = Some(error.raw().into());
        }
        if let Some(model) = reply.get("model").or(reply.get("modelVersion")).nonempty() {
            self.models[1] = model.into();
        }
        let Some(tokens) = tokens(reply) else { return };
        let writing =
            reply.get("candidates").items().any(|candidate| candidate.get("finishReason").present().is_none());
        self.enter(tokens, kind == "message_start" || writing, ledger);
    }

    fn enter(&mut self, tokens: Tokens, provisional: bool, ledger: &mut Ledger) {
        let usage = Usage { tokens, provisional, aside: self.aside, reported_usd: None };
        let [asked, named] = &self.models;
        let names = [if asked.is_empty() { named } else { asked }, if named.is_empty() { asked } else { named }];
        self.place = Some(ledger.meter(self.place, names.map(String::as_str), usage, self.replayed));
    }
}

/// Each API has a key of its own, which tells its shape.
fn tokens(reply: Json) -> Option<Tokens> {
    let usage = reply.get("usage").or(reply.get("usageMetadata")).present()?;
    let has = |key| usage.get(key).present().is_some();
    let count = |key| usage.get(key).count();
    let openai = |input, output, details| {
        let cached = Tokens::read(usage.get(details), ["", "", "cache_write_tokens", "cached_tokens"]);
        Tokens { input: count(input), output: count(output), ..cached }.without_cached_input()
    };
    Some(if has("promptTokenCount") || has("candidatesTokenCount") {
        let input = count("promptTokenCount") + count("toolUsePromptTokenCount");
        let output = count("candidatesTokenCount") + count("thoughtsTokenCount");
        Tokens { input, output, cache_read: count("cachedContentTokenCount"), ..Tokens::default() }
            .without_cached_input()
    } else if has("inputTokens") {
        let lasting = usage.get("cacheDetails").items().filter(|detail| detail.get("ttl").str() == "1h");
        let tokens =
            Tokens::read(usage, ["inputTokens", "outputTokens", "cacheWriteInputTokens", "cacheReadInputTokens"]);
        Tokens { cache_write_1h: lasting.map(|detail| detail.get("inputTokens").count()).sum(), ..tokens }
    } else if has("prompt_tokens") {
        openai("prompt_tokens", "completion_tokens", "prompt_tokens_details")
    } else if has("input_tokens_details") {
        openai("input_tokens", "output_tokens", "input_tokens_details")
    } else {
        Tokens::anthropic(usage)
    })
}
