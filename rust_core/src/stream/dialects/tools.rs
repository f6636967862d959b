//! Canonical names for tools and their parameters, which are Claude Code's.

use std::borrow::Cow;

use crate::stream::event::Event;
use crate::stream::json::{Json, escape};

const FILE: &[(&str, &str)] = &[
    ("path", "file_path"),
    ("filePath", "file_path"),
    ("absolute_path", "file_path"),
    ("oldString", "old_string"),
    ("oldText", "old_string"),
    ("old_str", "old_string"),
    ("new_str", "new_string"),
    ("file_text", "content"),
    ("newString", "new_string"),
    ("newText", "new_string"),
    ("replaceAll", "replace_all"),
];
const FOLDER: &[(&str, &str)] = &[("directory_path", "path"), ("dir_path", "path"), ("query", "pattern")];

/// The harnesses' names do not clash, so one table serves them all. Other names pass through.
fn canonical(name: &str) -> (&str, &'static [(&'static str, &'static str)]) {
    match name {
        "bash" | "run_command" | "run_shell_command" => ("Bash", &[("command_line", "command")]),
        "read" | "read_file" | "view_file" => ("Read", FILE),
        "write" | "write_file" | "create_file" | "apply_patch" => ("Write", FILE),
        "edit" | "multiedit" | "patch" | "replace" | "edit_file" => ("Edit", FILE),
        "glob" | "find" | "find_file" => ("Glob", FOLDER),
        "grep" | "grep_search" | "search_file_content" | "search_directory" => ("Grep", FOLDER),
        "ls" | "list" | "list_directory" => ("LS", FOLDER),
        "task" | "invoke_agent" | "invoke_subagent" => {
            ("Agent", &[("agent_name", "subagent_type"), ("agent_type", "subagent_type")])
        }
        "start_subagent" => ("Task", &[]),
        "skill" | "activate_skill" => ("Skill", &[("name", "skill")]),
        "webfetch" | "web_fetch" | "read_url_content" => ("WebFetch", &[]),
        "websearch" | "google_web_search" | "search_web" => ("WebSearch", &[]),
        "todowrite" | "write_todos" => ("TodoWrite", &[]),
        "todoread" => ("TodoRead", &[]),
        "question" | "ask_user" => ("AskUserQuestion", &[]),
        "ask_question" => ("AskUser", &[]),
        "generate_image" => ("GenerateImage", &[]),
        "finish" => ("Finish", &[]),
        other => (other, &[]),
    }
}

pub fn is_known(name: &str) -> bool {
    canonical(name).0 != name
}

pub fn call<'a>(id: &'a str, name: &'a str, arguments: Json<'a>, parent: &'a str) -> Event<'a> {
    call_without(&[], id, name, arguments, parent)
}

/// For a harness that mixes results into the arguments.
pub fn call_without<'a>(
    results: &[&str],
    id: &'a str,
    name: &'a str,
    arguments: Json<'a>,
    parent: &'a str,
) -> Event<'a> {
    let (name, renames) = canonical(name);
    let renamed = |key: &'a str| renames.iter().find(|(from, _)| *from == key).map_or(key, |(_, to)| to);
    let envelope = arguments.get("patchText").present();
    if envelope.is_none() && arguments.entries().all(|(key, _)| renamed(key) == key && !results.contains(&key)) {
        return Event::Call { id, name, parameters: arguments.raw().into(), parent };
    }
    let fields =
        arguments.entries().filter(|(key, _)| !results.contains(key)).map(|(key, value)| (renamed(key), value.raw()));
    let parameters = match envelope {
        Some(envelope) => patch(&files_in(&envelope.text()), fields),
        None => object(fields),
    };
    Event::Call { id, name, parameters, parent }
}

/// A JSON object, from its keys and its values as JSON.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Cow<'static, str> {
    let mut text = String::with_capacity(128);
    text.push('{');
    for (key, value) in fields {
        text.extend([if text.len() > 1 { ",\"" } else { "\"" }, key, "\":", value]);
    }
    (text + "}").into()
}

/// The parameters of a call that changes several files, whose paths are escaped.
pub fn patch<'a>(paths: &[Cow<str>], others: impl IntoIterator<Item = (&'a str, &'a str)>) -> Cow<'static, str> {
    let quoted: Vec<_> = paths.iter().map(|path| format!("\"{path}\"")).collect();
    let all = format!("[{}]", quoted.join(","));
    let mut fields: Vec<(&str, &str)> = others.into_iter().collect();
    fields.extend(quoted.iter().take(1).flat_map(|first| [("file_path", first.as_str()), ("path", first)]));
    fields.push(("file_paths", &all));
    object(fields)
}

fn files_in(envelope: &str) -> Vec<Cow<'static, str>> {
    let headers = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let paths = envelope.lines().filter_map(|line| headers.iter().find_map(|header| line.strip_prefix(header)));
    paths.map(|path| escape(path.trim()).into_owned().into()).collect()
}
