//! One tool call, put together from its updates. The protocol has no field for a tool's name or an exit code.

use std::borrow::Cow;

use crate::stream::dialects::tools;
use crate::stream::event::{Event, mcp_name};
use crate::stream::json::{Json, Parser, join};
use crate::stream::ledger::Ledger;

/// Its texts are still escaped.
#[derive(Default)]
pub struct Call {
    pub id: String,
    pub parent: String,
    /// Its canonical name, once the ledger has been told of it.
    pub tool: String,
    pub command: String,
    pub output: String,
    name: String,
    kind: String,
    /// Some agents start with the tool's name as the title, and then change it.
    first_title: String,
    title: String,
    /// A JSON object.
    input: String,
    has_command: bool,
    path: String,
    /// The old and the new text of its first diff.
    diff: Option<[String; 2]>,
}

/// The call that started the sub-agent whose update this is.
pub fn parent_of<'a>(update: Json<'a>) -> Option<&'a str> {
    let meta = update.get("_meta");
    meta.get("parentToolCallId").or(meta.get("claudeCode").get("parentToolUseId")).nonempty()
}

fn set(field: &mut String, value: &str) {
    if !value.is_empty() {
        *field = value.into();
    }
}

impl Call {
    pub fn new(id: &str, parent: &str) -> Self {
        // Gemini CLI starts the id with the tool's name.
        let name = id.rsplit_once("__").map_or("", |(name, _)| name);
        Self { id: id.into(), parent: parent.into(), name: name.into(), ..Self::default() }
    }

    /// OpenCode first gives only the folder in which a command will run.
    pub fn has_input(&self) -> bool {
        !self.input.is_empty() && (self.kind != "execute" || self.has_command)
    }

    /// An update holds only the fields that have changed.
    pub fn merge(&mut self, update: Json) {
        // Until the call runs, its content describes what it is going to do.
        if update.get("status").str() != "pending" {
            set(&mut self.output, &output(update));
        }
        if !self.tool.is_empty() {
            return;
        }
        let meta = update.get("_meta");
        let name = meta.get("toolName").or(meta.get("tool_name")).or(meta.get("claudeCode").get("toolName"));
        set(&mut self.name, update.get("name").or(name).str());
        set(&mut self.kind, update.get("kind").str());
        set(&mut self.title, update.get("title").str());
        if self.first_title.is_empty() {
            self.first_title = self.title.clone();
        }
        if let Some(location) = update.get("locations").items().next() {
            set(&mut self.path, location.get("path").str());
        }
        if let Some(diff) = update.get("content").items().find(|block| block.get("type").str() == "diff") {
            set(&mut self.path, diff.get("path").str());
            self.diff = Some(["oldText", "newText"].map(|key| diff.get(key).str().into()));
        }
        let input = update.get("rawInput");
        if input.entries().next().is_some() {
            self.input = input.raw().into();
            self.has_command = input.get("command").present().is_some();
        } else if input.nonempty().is_some() {
            let key = if self.kind == "edit" { "patchText" } else { "input" };
            self.input = tools::object([(key, input.raw())]).into();
        }
    }

    pub fn announce(&mut self, parser: &mut Parser, ledger: &mut Ledger) {
        if let Some(asked) = ledger.asked_calls.as_ref().and_then(|calls| calls.find(&self.id)) {
            if self.name.is_empty() {
                self.name = asked.name.clone();
            }
            if self.input.is_empty() {
                self.input = asked.input.clone();
            }
        }
        let text = if self.input.is_empty() { self.implied_input() } else { std::mem::take(&mut self.input) };
        let input = parser.parse(&text).unwrap_or_default();
        let native = self.native_name(input, ledger);
        let event = tools::call(&self.id, &native, input, &self.parent);
        let Event::Call { name, .. } = &event else { return };
        let tool = (*name).to_owned();
        ledger.apply(event);
        if tool == "Bash" {
            self.command = input.get("command").text().into();
        }
        self.tool = tool;
    }

    /// For an agent that leaves the input out, what the title, the locations and the diff tell of it.
    fn implied_input(&self) -> String {
        let mut fields = Vec::new();
        if self.kind == "execute" && (self.name.is_empty() || tools::is_known(&self.name)) {
            fields.push(("command", &self.title));
        } else if !self.path.is_empty() {
            fields.push(("path", &self.path));
        }
        match &self.diff {
            Some([old, new]) if old.is_empty() => fields.push(("content", new)),
            Some([old, new]) => fields.extend([("old_string", old), ("new_string", new)]),
            None => {}
        }
        let quoted: Vec<_> = fields.into_iter().map(|(key, text)| (key, format!("\"{text}\""))).collect();
        tools::object(quoted.iter().map(|(key, value)| (*key, value.as_str()))).into()
    }

    /// A name that the table of tools knows, where there is one that fits.
    fn native_name(&self, input: Json, ledger: &Ledger) -> Cow<'_, str> {
        let is_word = !self.first_title.contains(' ') && self.kind != "execute";
        let title = if is_word { self.first_title.as_str() } else { "" };
        let name = usual_name(&self.name);
        if let Some((server, tool)) = name.strip_prefix("mcp_").and_then(|rest| rest.split_once('.')) {
            return mcp_name(server, tool).into();
        }
        if tools::is_known(name) || name.starts_with("mcp_") || ledger.is_mcp_tool(name) {
            return name.into();
        }
        if name.is_empty() && ledger.is_mcp_tool(title) {
            return title.into();
        }
        let is_sub_agent = input.get("agent_type").or(input.get("subagent_type")).present().is_some();
        if name.is_empty() && !is_sub_agent && tools::is_known(usual_name(title)) {
            return usual_name(title).into();
        }
        let others = [name, title, &self.kind];
        let fallback = || others.into_iter().find(|name| !name.is_empty()).unwrap_or("other");
        self.name_by_kind(input).unwrap_or_else(fallback).into()
    }

    fn name_by_kind(&self, input: Json) -> Option<&'static str> {
        let has = |keys: &[&str]| keys.iter().any(|key| input.get(key).present().is_some());
        let has_path = has(&["path", "file_path", "filePath", "absolute_path"]);
        let is_unnamed = self.name.is_empty();
        Some(match self.kind.as_str() {
            "execute" if has(&["command"]) => "bash",
            "edit" if has(&["patchText"]) => "apply_patch",
            "edit" if has_path && has(&["content", "file_text"]) => "write",
            "edit" if has_path => "edit",
            "read" if has(&["pattern"]) => "glob",
            "read" if has_path => "read",
            "search" if is_unnamed || has(&["pattern"]) => "grep",
            "fetch" if has(&["query"]) => "websearch",
            "fetch" => "webfetch",
            _ if is_unnamed && has(&["skill"]) => "skill",
            _ if is_unnamed && has(&["agent_type", "subagent_type"]) => "task",
            _ if is_unnamed && has(&["pattern"]) => "grep",
            _ => return None,
        })
    }
}

/// These names are too common to go in the table that serves every harness.
fn usual_name(name: &str) -> &str {
    match name {
        "agent" => "task",
        "view" => "read",
        "create" => "write",
        "rg" => "grep",
        "ask_user_question" => "ask_user",
        "todo" | "todo_write" => "todowrite",
        "notebook_edit" => "NotebookEdit",
        "tool_search" => "ToolSearch",
        other => other,
    }
}

/// The raw output's `content` comes first, since Vibe's blocks only sum up a file that it has read.
fn output<'a>(update: Json<'a>) -> Cow<'a, str> {
    let raw = update.get("rawOutput");
    if let Some(content) = raw.get("content").nonempty() {
        return content.into();
    }
    let blocks = join(update.get("content").items().filter_map(|block| block.get("content").get("text").nonempty()));
    if !blocks.is_empty() {
        return blocks;
    }
    raw.get("message").or(raw.get("output")).or(raw.get("error")).or(raw).content()
}
