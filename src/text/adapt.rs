//! Making a chat into one that a template renders whole.
//!
//! Templates differ in what they show, and most leave the rest out without a word. So every message,
//! call and tool gets a label, and the labels are looked for in a trial rendering. Whatever is missing
//! is put in a plainer form, until all of it is there or the chat is refused.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::calls::CallFormat;
use super::chat::{Chat, ToolCall, Turn};
use super::prompts::{Message, Role};
use super::python;
use super::template::ChatTemplate;
use crate::base::error::{Error, Result};
use crate::base::remedy::Remedy;

/// A label is this, a number and an `x`. No filter escapes any of that.
const LABEL: &str = "dssdlabel";

/// Something in a chat that the model must see.
#[derive(Clone, Copy, PartialEq)]
enum Item {
    Message(Role),
    Call,
    Tool,
}

/// A plainer form for some items.
struct Change {
    apply: fn(&mut Chat, CallFormat),
    mends: &'static [Item],
}

const SYSTEM: Item = Item::Message(Role::System);
const USER: Item = Item::Message(Role::User);
const ASSISTANT: Item = Item::Message(Role::Assistant);

/// From the least change to the most.
const CHANGES: [Change; 9] = [
    Change { apply: number_calls, mends: &[] },
    Change { apply: join_first_system_turns, mends: &[SYSTEM] },
    Change { apply: |chat, _| make_system_turns_the_users(chat, 1), mends: &[SYSTEM] },
    Change { apply: give_each_call_a_turn, mends: &[Item::Call, ASSISTANT] },
    Change { apply: spell_out_calls, mends: &[Item::Call, ASSISTANT] },
    Change { apply: spell_out_results, mends: &[Item::Message(Role::Tool)] },
    Change { apply: spell_out_tools, mends: &[Item::Tool] },
    Change { apply: |chat, _| make_system_turns_the_users(chat, 0), mends: &[SYSTEM] },
    Change { apply: join_neighbours, mends: &[USER, ASSISTANT] },
];

/// Without a template, everything becomes text.
pub fn adapt(chat: &Chat, template: Option<&ChatTemplate>) -> Result<Chat> {
    let habits = template.map(ChatTemplate::habits).unwrap_or_default();
    let mut chat = chat.clone();
    if !habits.renders_calls || !habits.lists_tools {
        spell_out_calls(&mut chat, habits.call_format);
    }
    if !habits.lists_tools {
        spell_out_results(&mut chat, habits.call_format);
        spell_out_tools(&mut chat, habits.call_format);
    }
    let Some(template) = template else { return Ok(chat) };
    let mut missing = missing_items(&chat, template);
    for Change { apply, mends } in CHANGES {
        // A template that refuses a chat does not say what it could take, so any change is worth a try.
        if missing.as_ref().is_ok_and(|items| !items.iter().any(|item| mends.contains(item))) {
            continue;
        }
        let before = chat.clone();
        apply(&mut chat, habits.call_format);
        if chat != before {
            missing = missing_items(&chat, template);
        }
    }
    let what = match missing?.first() {
        None => return Ok(chat),
        Some(Item::Message(role)) => &format!("a message with the role {}", json!(role)),
        Some(Item::Call) => "a tool call",
        Some(Item::Tool) => "a tool",
    };
    let problem = format!("the model's chat template leaves out all or part of {what}.");
    Err(Error::Request(problem).with(Remedy::SkipTemplate))
}

fn missing_items(chat: &Chat, template: &ChatTemplate) -> Result<Vec<Item>> {
    let (mut chat, mut items) = (chat.clone(), Vec::new());
    let mut label = |item: Item| {
        items.push(item);
        format!("{LABEL}{}x", items.len() - 1)
    };
    for Turn { message, calls, .. } in &mut chat.turns {
        if !message.content.trim().is_empty() {
            // Templates are meant to drop the thinking that the assistant's earlier turns start with.
            if message.role != Role::Assistant {
                message.content.insert_str(0, &label(Item::Message(message.role)));
            }
            message.content += &label(Item::Message(message.role));
        }
        for call in calls {
            call.name += &label(Item::Call);
        }
    }
    for tool in &mut chat.tools {
        if let Some(Value::String(name)) = tool.pointer_mut("/function/name") {
            *name += &label(Item::Tool);
        }
    }
    let rendered = template.render_with(&chat.to_json())?;
    let number = |rest: &str| rest.split_once('x')?.0.parse().ok();
    let found: HashSet<usize> = rendered.split(LABEL).skip(1).filter_map(number).collect();
    Ok((0..)
        .zip(items)
        .filter(|(number, _)| !found.contains(number))
        .map(|(_, item)| item)
        .collect())
}

fn join(turn: &mut Turn, next: &Turn) {
    turn.message.content += "\n\n";
    turn.message.content += &next.message.content;
}

/// Mistral's templates refuse an id that is not nine letters or digits.
fn number_calls(chat: &mut Chat, _: CallFormat) {
    let mut numbers = HashMap::new();
    for Turn { calls, call_id, .. } in &mut chat.turns {
        for id in calls.iter_mut().map(|call| &mut call.id).chain(call_id) {
            let next = numbers.len();
            *id = format!("c{:08}", numbers.entry(id.clone()).or_insert(next));
        }
    }
}

fn join_first_system_turns(chat: &mut Chat, _: CallFormat) {
    let count = chat.turns.iter().take_while(|turn| turn.message.role == Role::System).count();
    let later: Vec<Turn> = chat.turns.drain(count.min(1)..count).collect();
    for next in &later {
        join(&mut chat.turns[0], next);
    }
}

/// Each stays in its place, since it may speak of the turns before it.
fn make_system_turns_the_users(chat: &mut Chat, from: usize) {
    for turn in chat.turns.iter_mut().skip(from).filter(|turn| turn.message.role == Role::System) {
        turn.message.role = Role::User;
    }
}

fn give_each_call_a_turn(chat: &mut Chat, _: CallFormat) {
    for mut turn in std::mem::take(&mut chat.turns) {
        let calls = std::mem::take(&mut turn.calls);
        if calls.is_empty() || !turn.message.content.is_empty() {
            chat.turns.push(turn);
        }
        let alone =
            |call: ToolCall| Turn { calls: vec![call], ..Message::new(Role::Assistant, "").into() };
        chat.turns.extend(calls.into_iter().map(alone));
    }
}

fn spell_out_calls(chat: &mut Chat, format: CallFormat) {
    for turn in chat.turns.iter_mut().filter(|turn| !turn.calls.is_empty()) {
        turn.message = turn.to_message(format);
        turn.calls.clear();
    }
}

fn spell_out_results(chat: &mut Chat, format: CallFormat) {
    for turn in chat.turns.iter_mut().filter(|turn| turn.message.role == Role::Tool) {
        *turn = turn.to_message(format).into();
    }
}

fn spell_out_tools(chat: &mut Chat, format: CallFormat) {
    if chat.tools.is_empty() {
        return;
    }
    let tools: Vec<String> = chat.tools.drain(..).map(|tool| python::json(&tool, None)).collect();
    let text = format!(
        "You can call these tools:\n<tools>\n{}\n</tools>\n\nTo call one, write it in this form, and \
         you will be given its result:\n{}\n\nIf no tool is needed, just answer.",
        tools.join("\n"),
        format.write("TOOL_NAME", &json!({"ARGUMENT": "VALUE"}))
    );
    chat.add_instruction(&text);
}

/// For templates in which the roles must alternate.
fn join_neighbours(chat: &mut Chat, _: CallFormat) {
    chat.turns.dedup_by(|next, turn| {
        let role = turn.message.role;
        let are_alike = role == next.message.role && role != Role::Tool && turn.calls.is_empty();
        if are_alike {
            join(turn, next);
            turn.calls = std::mem::take(&mut next.calls);
        }
        are_alike
    });
}
