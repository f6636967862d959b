//! Reads the usage in a model API's response as it passes through the gateway.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;

use super::event::Cutoff;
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
    response: Response,
}

#[derive(Default)]
struct Response {
    /// The model as it was asked for, and as the response names it.
    models: [String; 2],
    side_request: bool,
    replayed: bool,
    /// Where in the ledger the reply is, and then each step of it that is billed apart.
    places: Vec<usize>,
    failure: Option<String>,
    cutoff: Option<Cutoff>,
    /// Its stop reason or its final usage has come.
    is_whole: bool,
}

impl Meter {
    pub fn new(content_type: &str, model: &str, has_tools: bool, replayed: bool) -> Self {
        let body = match content_type {
            kind if kind.contains("event-stream") => Body::ServerSentEvents(Framer::default()),
            kind if kind.contains("eventstream") => Body::EventStream(Vec::new()),
            _ => Body::Whole(Vec::new()),
        };
        let models = [escape(model).into_owned(), String::new()];
        Self { body, response: Response { models, side_request: !has_tools, replayed, ..Response::default() } }
    }

    pub fn feed(&mut self, chunk: &[u8], ledger: &mut Ledger) {
        match &mut self.body {
            Body::ServerSentEvents(framer) => {
                let Ok(()) = framer.push::<std::convert::Infallible>(chunk, |line| {
                    if let Some(data) = line.strip_prefix(b"data:") {
                        self.response.document(data, ledger);
                    }
                    Ok(())
                });
            }
            Body::EventStream(bytes) | Body::Whole(bytes) if bytes.len() > LARGEST_BODY => {}
            Body::EventStream(bytes) => {
                bytes.extend_from_slice(chunk);
                let mut rest = &bytes[..];
                while let Some((headers, payload)) = take_frame(&mut rest) {
                    self.response.frame(headers, payload, ledger);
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
            Body::Whole(bytes) => self.response.document(&std::mem::take(bytes), ledger),
        }
        if self.response.places.is_empty() {
            // The reply never gave its usage, so the cost is not complete.
            self.response.enter(0, None, Usage { provisional: true, ..Usage::default() }, ledger);
        }
        let is_broken = !self.response.is_whole && self.response.failure.is_none();
        ledger.meter_ending(self.response.cutoff, is_broken, self.response.side_request);
        self.response.failure.take()
    }
}

/// A frame is its length, its headers' length, a checksum, the headers, the payload and another checksum.
fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let length = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let total = length(0)?;
    let headers = length(4)?;
    bytes.split_off(..total)?.get(12..total.checked_sub(4)?)?.split_at_checked(headers)
}

/// The header's name is followed by a byte for its type, its value's length, and the value.
fn exception_type(headers: &[u8]) -> Option<&[u8]> {
    const NAME: &[u8] = b":exception-type\x07";
    let (&length, value) = headers[memmem::find(headers, NAME)? + NAME.len()..].split_first_chunk()?;
    value.get(..u16::from_be_bytes(length).into())
}

impl Response {
    fn frame(&mut self, headers: &[u8], payload: &[u8], ledger: &mut Ledger) {
        let text = String::from_utf8_lossy(payload);
        if let Some(kind) = exception_type(headers) {
            self.failure = Some(format!("{}: {text}", String::from_utf8_lossy(kind)));
            return;
        }
        // InvokeModel wraps the model's own event, and Converse does not.
        let wrapped = Parser::default()
            .parse(&text)
            .and_then(|json| json.get("bytes").nonempty().map(|bytes| BASE64_STANDARD.decode(bytes.replace('\\', ""))));
        self.document(wrapped.and_then(Result::ok).as_deref().unwrap_or(payload), ledger);
    }

    fn document(&mut self, bytes: &[u8], ledger: &mut Ledger) {
        // The last of these is the end of `"finish_reason":"` and of `"stopReason":"`.
        let marks: [&[u8]; 3] = [b"\"usage", b"\"error\"", b"eason\":\""];
        let names_a_call = ledger.asked_calls.is_some() && memmem::find(bytes, b"\"name\"").is_some();
        if !names_a_call && marks.iter().all(|mark| memmem::find(bytes, mark).is_none()) {
            return;
        }
        let text = String::from_utf8_lossy(bytes);
        let mut parser = Parser::default();
        let document = parser.parse(&text).unwrap_or_default();
        // Gemini streams as one array when it is not asked for server-sent events.
        document.items().chain([document]).for_each(|event| self.event(event, ledger));
    }

    fn event(&mut self, event: Json, ledger: &mut Ledger) {
        if let Some(asked) = &mut ledger.asked_calls {
            asked.read(event);
        }
        let kind = event.get("type").str();
        let reply = if kind == "message_start" { event.get("message") } else { event.get("response").or(event) };
        if let Some(error) = reply.get("error").present().or((kind == "error").then_some(event)) {
            self.failure = Some(error.raw().into());
        }
        if let Some(model) = reply.get("model").or(reply.get("modelVersion")).nonempty() {
            self.models[1] = model.into();
        }
        let reason = stop_reason(reply);
        self.cutoff = self.cutoff.or(Cutoff::of(reason));
        self.is_whole |= !reason.is_empty();
        let Some(tokens) = tokens(reply) else { return };
        let writing =
            reply.get("candidates").items().any(|candidate| candidate.get("finishReason").present().is_none());
        let provisional = kind == "message_start" || writing;
        self.is_whole |= !provisional;
        let usage =
            Usage { provisional, searches: searches(reply), off_list_price: is_off_list_price(reply), ..tokens.into() };

        // Anthropic's totals leave out compaction, advisors, and the models that declined before a fallback answered.
        let steps = || reply.get("usage").get("iterations").items();
        let fallback = steps().find(|step| step.get("type").str() == "fallback_message");
        let fallback = fallback.and_then(|step| step.get("model").nonempty());
        let billed_apart = steps().filter(|step| match step.get("type").str() {
            "message" => {
                let declined = fallback.is_some_and(|answering| answering != step.get("model").str());
                declined && step.get("output_tokens").count() > 0
            }
            kind => kind != "fallback_message",
        });
        self.enter(0, fallback, usage, ledger);
        for (index, step) in billed_apart.enumerate() {
            self.enter(1 + index, step.get("model").nonempty(), Tokens::anthropic(step).into(), ledger);
        }
    }

    fn enter(&mut self, step: usize, model: Option<&str>, usage: Usage, ledger: &mut Ledger) {
        let [asked, named] = self.models.each_ref().map(String::as_str);
        let names = match model {
            Some(model) => [model, model],
            None if asked.is_empty() => [named, named],
            None if named.is_empty() => [asked, asked],
            // A snapshot is its alias with a date, and the author's price may be under the alias.
            None if is_snapshot_of(asked, named) => [asked, named],
            None => [named, asked],
        };
        let usage = Usage { side_request: self.side_request, ..usage };
        let place = ledger.meter(self.places.get(step).copied(), names, usage, self.replayed);
        if step == self.places.len() {
            self.places.push(place);
        }
    }
}

/// Whether two names are one model's, apart from a date or a cloud's prefix and version.
fn is_snapshot_of(asked: &str, named: &str) -> bool {
    let is_date_or_version = |rest: &str| {
        let rest = rest.trim_start_matches(['-', '@']);
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        rest.is_empty() || digits >= 3 || rest.starts_with("v1") || rest == "latest"
    };
    let extends = |long: &str, short| long.split_once(short).is_some_and(|(_, rest)| is_date_or_version(rest));
    extends(named, asked) || extends(asked, named)
}

/// Each API keeps a reply's stop reason in a place of its own.
fn stop_reason<'a>(reply: Json<'a>) -> &'a str {
    let first = |key| reply.get(key).items().next().unwrap_or_default();
    let reason = reply
        .get("delta")
        .get("stop_reason")
        .or(reply.get("stop_reason"))
        .or(reply.get("stopReason"))
        .or(reply.get("incomplete_details").get("reason"))
        .or(first("choices").get("finish_reason"))
        .or(first("candidates").get("finishReason"))
        .or(reply.get("promptFeedback").get("blockReason"));
    reason.str()
}

/// The web searches in a reply: Anthropic counts them, and OpenAI lists them. Opening a page that was found is free.
fn searches(reply: Json) -> u32 {
    let is_search = |item: &Json| {
        item.get("type").str() == "web_search_call" && matches!(item.get("action").get("type").str(), "search" | "")
    };
    let counted = reply.get("usage").get("server_tool_use").get("web_search_requests").count();
    counted.max(reply.get("output").items().filter(is_search).count() as u64) as u32
}

/// List prices do not hold for another tier of service, for Anthropic's fast mode or its choice of country, or for
/// Gemini's grounding, which has a free quota.
fn is_off_list_price(reply: Json) -> bool {
    let usage = reply.get("usage");
    let tier = usage.get("service_tier").or(reply.get("service_tier")).str();
    let searched = |candidate: Json| candidate.get("groundingMetadata").get("webSearchQueries").items().count() > 0;
    matches!(tier, "priority" | "flex" | "scale" | "fast")
        || usage.get("speed").str() == "fast"
        || usage.get("inference_geo").str() == "us"
        || reply.get("candidates").items().any(searched)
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
