use serde_json::{Map, Value, json};

use crate::serve::http::controls::Names;
use crate::serve::http::fault::Fault;
use crate::serve::http::fields::Fields;
use crate::serve::http::protocol::openai::{read_format, read_tools};
use crate::serve::http::query::{Input, Query, Reader, thinks_at};
use crate::text::chat::Turn;
use crate::text::prompts::{Message, Role};

const NAMES: Names = Names { length: &["max_output_tokens"], stop: "stop" };

pub fn read(reader: &Reader, body: &mut Fields) -> Result<Query, Fault> {
    if let Some(field) =
        ["previous_response_id", "conversation"].into_iter().find(|field| body.has(field))
    {
        return Err(body
            .fault(field, "dssd stores no responses. Send the whole conversation under `input`."));
    }
    let repeated = repeated_fields(body);
    let turns = read_turns(reader, body)?;
    let mut reasoning = body.object("reasoning")?;
    let thinking = thinks_at(reasoning.take("effort")?);
    // The thinking itself is given, and no summary of it.
    reasoning.ignore(&["summary", "generate_summary", "context"]);
    reasoning.refuse_the_rest()?;
    let chat = reader.chat(body, turns, thinking)?;

    let mut controls = reader.controls(body, NAMES)?;
    // All else that can be included comes from tools that dssd does not have, or is there anyway.
    let included: Vec<String> = body.take("include")?.unwrap_or_default();
    let wants_logprobs = included.iter().any(|name| name == "message.output_text.logprobs");
    let top = body.count("top_logprobs")?.filter(|&count| count > 0);
    controls.report_logprobs("top_logprobs", top.or(wants_logprobs.then_some(0)))?;
    body.ignore(&["stream_options"]);

    let mut query = Query::new(Input::Chat(chat), controls, body)?;
    query.tools = read_tools(body)?;
    let mut text = body.object("text")?;
    query.schema = read_format(text.object("format")?, "text")?;
    text.refuse_the_rest()?;
    query.form.repeated = repeated;
    Ok(query)
}

fn repeated_fields(body: &Fields) -> Map<String, Value> {
    let defaults = [
        ("instructions", Value::Null),
        ("max_output_tokens", Value::Null),
        ("parallel_tool_calls", json!(true)),
        ("reasoning", Value::Null),
        ("temperature", Value::Null),
        ("text", json!({"format": {"type": "text"}})),
        ("tool_choice", json!("auto")),
        ("tools", json!([])),
        ("top_p", Value::Null),
    ];
    defaults
        .map(|(field, default)| (field.into(), body.peek(field).cloned().unwrap_or(default)))
        .into_iter()
        .collect()
}

fn read_turns(reader: &Reader, body: &mut Fields) -> Result<Vec<Turn>, Fault> {
    let instructions = body.take::<String>("instructions")?;
    let mut turns =
        Vec::from_iter(instructions.map(|text| Message::new(Role::System, text).into()));
    if body.is_text("input") || !body.has("input") {
        turns.push(Message::new(Role::User, body.need::<String>("input")?).into());
    }
    for mut item in body.objects("input")? {
        match item.text("type")?.as_str() {
            "message" | "" => {
                let message = Message::new(item.need("role")?, item.content("content", "\n")?);
                match turns.last_mut() {
                    Some(last) if message.role == Role::Assistant && is_only_thinking(last) => {
                        last.message = message
                    }
                    _ => turns.push(message.into()),
                }
            }
            "reasoning" => {
                let texts = [item.content("content", "\n")?, item.content("summary", "\n")?];
                let reasoning = texts.into_iter().find(|text| !text.is_empty());
                turns.push(Turn { reasoning, ..Message::new(Role::Assistant, "").into() });
                item.ignore(&["encrypted_content"]);
            }
            "function_call" => {
                let call = reader.call(item.text("call_id")?, &mut item, "arguments")?;
                match turns.last_mut() {
                    Some(last) if last.message.role == Role::Assistant => last.calls.push(call),
                    _ => turns.push(Turn {
                        calls: vec![call],
                        ..Message::new(Role::Assistant, "").into()
                    }),
                }
                item.ignore(&["parsed_arguments"]);
            }
            "function_call_output" => {
                let message = Message::new(Role::Tool, item.content("output", "\n")?);
                turns.push(Turn { call_id: item.take("call_id")?, ..message.into() });
                item.ignore(&["name"]);
            }
            other => return Err(item.unsupported("type", other)),
        }
        item.ignore(&["id", "status", "phase", "caller"]);
        item.refuse_the_rest()?;
    }
    Ok(turns)
}

/// One turn of the assistant's comes as several items, and this is the first of them.
fn is_only_thinking(turn: &Turn) -> bool {
    turn.message.role == Role::Assistant && turn.message.content.is_empty() && turn.calls.is_empty()
}
