//! The calls that the model has lately asked for, as the gateway saw them, for a stream that does not name its tools.

use std::collections::VecDeque;

use super::json::Json;

/// More calls than this are never waiting to be announced.
const MOST_REMEMBERED: usize = 256;

/// Its texts are still escaped.
pub struct AskedCall {
    id: String,
    pub name: String,
    /// A JSON object, or empty. Only Gemini's API sends it whole.
    pub input: String,
}

#[derive(Default)]
pub struct AskedCalls(VecDeque<AskedCall>);

impl AskedCalls {
    /// Reads one event of a response. Every API gives a call's id and name together.
    pub fn read(&mut self, event: Json) {
        let first = |key| event.get(key).items().next().unwrap_or_default();
        let choice = first("choices");
        let lists = [
            choice.get("delta").or(choice.get("message")).get("tool_calls"),
            first("candidates").get("content").get("parts"),
            event.get("content").or(event.get("output")),
        ];
        let parts = lists.into_iter().flat_map(Json::items).chain([event.get("item"), event.get("content_block")]);
        for part in parts {
            let call = part.get("functionCall").or(part);
            let id = call.get("call_id").or(call.get("id")).str();
            let name = call.get("function").or(call.get("custom")).or(call).get("name").str();
            if id.is_empty() || name.is_empty() {
                continue;
            }
            if self.0.len() == MOST_REMEMBERED {
                self.0.pop_front();
            }
            let input = call.get("args").present().map_or("", Json::raw);
            self.0.push_back(AskedCall { id: id.into(), name: name.into(), input: input.into() });
        }
    }

    /// Gemini CLI puts the tool's name before the provider's id.
    pub fn find(&self, id: &str) -> Option<&AskedCall> {
        let is_named =
            |call: &&AskedCall| id.strip_suffix(&call.id).is_some_and(|rest| rest.is_empty() || rest.ends_with("__"));
        self.0.iter().rfind(is_named)
    }
}
