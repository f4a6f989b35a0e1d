//! Tasks and replies, as the results of tools.

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{CallToolResult, ContentBlock, Resource, ResourceContents};
use serde_json::{Value, json};
use taskkeep_core::model::{Content, Message, Part, Task, TaskState};

use super::{
    pause::Pause,
    tools::Helper,
    visit::{Handle, Visit},
};
use crate::wire::fault::Fault;

pub(super) fn of_fault(fault: &Fault) -> CallToolResult {
    result(vec![text(&fault.message)], None, true)
}

pub(super) fn of_reply(reply: &Message) -> CallToolResult {
    let about = json!({"state": "completed", "context_id": reply.context_id});
    result(reply.parts.iter().map(block).collect(), Some(about), false)
}

/// The output, and for a task that has not completed, why, and what to do next.
pub(super) fn of_task(visit: &Visit, handle: &Handle, task: &Task) -> CallToolResult {
    let (state, said) = (task.status.state, task.status.message.as_ref());
    let mut about = json!({
        "state": state.to_string(), "task_id": handle.to_string(), "context_id": task.context_id
    });
    let mut blocks = Vec::new();
    for artifact in task.artifacts.iter().filter(|artifact| !artifact.is_abandoned()) {
        for run in artifact.parts.chunk_by(|one, next| one.as_text().and(next.as_text()).is_some())
        {
            blocks.push(match run {
                [part] => block(part),
                _ => text(&run.iter().filter_map(Part::as_text).collect::<String>()),
            });
        }
    }
    let words = said.map(Message::text).unwrap_or_default();
    match Pause::of(task) {
        Some(pause) => {
            if said.is_some() {
                about["question_id"] = json!(pause.key);
            }
            blocks.push(text(&what_a_pause_needs(visit, handle, &pause, said.is_some())));
        }
        None if state == TaskState::Completed && blocks.is_empty() => {
            blocks.extend(said.iter().flat_map(|said| &said.parts).map(block));
        }
        None if state == TaskState::Completed => about["note"] = json!(said.map(|_| words)),
        None if state.is_terminal() => {
            blocks.insert(0, text(format!("The task is {state}. {words}").trim_end()));
        }
        None => {
            let wait = Helper::Wait.name(&visit.server);
            let next = format!("For its result, call {wait} with the task_id {handle}");
            blocks.push(text(format!("{words}\nThe task is {state}. {next}").trim_start()));
        }
    }
    result(blocks, Some(about), state.is_terminal() && state != TaskState::Completed)
}

fn what_a_pause_needs(visit: &Visit, handle: &Handle, pause: &Pause, has_id: bool) -> String {
    let name = |helper: Helper| helper.name(&visit.server);
    if pause.wants_a_secret() {
        let (need, wait) = (where_to_give_a_secret(visit, handle, pause), name(Helper::Wait));
        return format!(
            "{need}\nDo not ask for it. Afterwards call {wait} with the task_id {handle}"
        );
    }
    let mut next = format!(
        "{}\nThe agent waits for an answer. Call {} with the task_id {handle}",
        pause.question,
        name(Helper::Answer)
    );
    if has_id {
        next += &format!(" and the question_id {}", pause.key);
    }
    if let Some(schema) = &pause.schema {
        next += &format!("\nIts data must fit this JSON Schema: {schema}");
    }
    next
}

pub(super) fn where_to_give_a_secret(visit: &Visit, handle: &Handle, pause: &Pause) -> String {
    let page = console_page(visit, handle);
    format!("{}\nThe agent needs a credential, which its user gives at {page}", pause.question)
}

pub(super) fn console_page(visit: &Visit, handle: &Handle) -> String {
    format!("{}/console#/task?id={}", visit.root(), handle.id)
}

fn result(blocks: Vec<ContentBlock>, mut about: Option<Value>, is_error: bool) -> CallToolResult {
    // Some hosts show their model only the structured content, so that has the text too.
    if let Some(Value::Object(about)) = &mut about {
        let texts: Vec<_> =
            blocks.iter().filter_map(|block| Some(&*block.as_text()?.text)).collect();
        about.insert("text".into(), texts.join("\n").into());
        about.retain(|_, value| !value.is_null());
    }
    let mut result =
        if is_error { CallToolResult::error(blocks) } else { CallToolResult::success(blocks) };
    result.structured_content = about;
    result
}

fn text(text: &str) -> ContentBlock {
    ContentBlock::text(text)
}

fn block(part: &Part) -> ContentBlock {
    let media_type = part.effective_media_type();
    let name = if part.filename.is_empty() { "file" } else { &part.filename };
    match &part.content {
        Content::Text(said) => text(said),
        Content::Data(data) => text(data.text()),
        Content::Url(url) => {
            ContentBlock::resource_link(Resource::new(url, name).with_mime_type(media_type))
        }
        Content::Raw(bytes) => match (media_type.split('/').next(), STANDARD.encode(bytes)) {
            (Some("image"), data) => ContentBlock::image(data, media_type),
            (Some("audio"), data) => ContentBlock::audio(data, media_type),
            (_, blob) => {
                let name = utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
                let uri = format!("taskkeep:///{}", name.replace("%2E", "."));
                ContentBlock::resource(ResourceContents::blob(blob, uri).with_mime_type(media_type))
            }
        },
    }
}
