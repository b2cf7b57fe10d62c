use serde_json::json;

use crate::serve::http::controls::Names;
use crate::serve::http::fault::Fault;
use crate::serve::http::fields::Fields;
use crate::serve::http::query::{Input, Query, Reader};
use crate::serve::http::tools::{Schema, Tool, ToolChoice, Tools};
use crate::text::chat::Turn;
use crate::text::prompts::{Message, Role};

const NAMES: Names = Names { length: &["max_tokens"], stop: "stop_sequences" };

pub fn read(reader: &Reader, body: &mut Fields) -> Result<Query, Fault> {
    if !body.has("messages") {
        return Err(body.fault("messages", "it is missing or empty"));
    }
    let system = Some(body.content("system", "\n")?).filter(|text| !text.is_empty());
    let mut turns = Vec::from_iter(system.map(|text| Message::new(Role::System, text).into()));
    for message in body.objects("messages")? {
        turns.extend(read_turns(reader, message)?);
    }
    let mut thinking = body.object("thinking")?;
    let thinks = match thinking.text("type")?.as_str() {
        "" => None,
        "enabled" | "adaptive" => Some(true),
        "disabled" => Some(false),
        other => return Err(thinking.unsupported("type", other)),
    };
    let chat = reader.chat(body, turns, thinks)?;
    let mut controls = reader.controls(body, NAMES)?;
    controls.request.rules.thinking_budget = thinking.count("budget_tokens")?;

    let mut query = Query::new(Input::Chat(chat), controls, body)?;
    query.form.hides_thinking = thinking.text("display")? == "omitted";
    thinking.refuse_the_rest()?;
    query.tools = read_tools(body)?;
    query.schema = read_schema(body)?;
    // Templates drop old thinking by themselves, and no other edit is built.
    for mut edit in body.object("context_management")?.objects("edits")? {
        let kind = edit.text("type")?;
        if !kind.starts_with("clear_thinking") {
            return Err(edit.unsupported("type", &kind));
        }
    }
    Ok(query)
}

/// Each result of a tool is a turn of its own, before whatever else the message says.
fn read_turns(reader: &Reader, mut message: Fields) -> Result<Vec<Turn>, Fault> {
    let mut own = Turn::from(Message::new(message.need("role")?, ""));
    let (mut turns, mut texts) = (Vec::new(), Vec::new());
    if message.is_text("content") {
        texts.push(message.text("content")?);
    }
    for mut block in message.objects("content")? {
        match block.need::<String>("type")?.as_str() {
            "thinking" => own.reasoning = block.take("thinking")?,
            // Only the model that wrote it could read it.
            "redacted_thinking" => block.ignore(&["data"]),
            "tool_use" => own.calls.push(reader.call(block.text("id")?, &mut block, "input")?),
            "tool_result" => {
                let warning = if block.flag("is_error")? { "The tool failed: " } else { "" };
                let result = Message::new(
                    Role::Tool,
                    format!("{warning}{}", block.content("content", "\n")?),
                );
                turns.push(Turn { call_id: block.take("tool_use_id")?, ..result.into() });
            }
            kind => {
                texts.push(block.into_text(kind)?);
                continue;
            }
        }
        block.ignore(&["signature", "cache_control", "caller"]);
        block.refuse_the_rest()?;
    }
    message.ignore(&["cache_control"]);
    message.refuse_the_rest()?;
    own.message.content = texts.join("\n");
    if turns.is_empty() || !own.message.content.is_empty() {
        turns.push(own);
    }
    Ok(turns)
}

fn read_tools(body: &mut Fields) -> Result<Tools, Fault> {
    let read = |mut tool: Fields| match tool.text("type")?.as_str() {
        "custom" | "" => Tool::read(tool, "input_schema"),
        other => Err(tool.unsupported("type", other)),
    };
    let tools = body.objects("tools")?.into_iter().map(read).collect::<Result<_, _>>()?;
    let mut fields = body.object("tool_choice")?;
    let choice = match fields.text("type")?.as_str() {
        "tool" => ToolChoice::Named(fields.need("name")?),
        word => ToolChoice::named_by(word, &fields, "type")?,
    };
    Tools::new(tools, choice, !fields.flag("disable_parallel_tool_use")?)
}

fn read_schema(body: &mut Fields) -> Result<Option<Schema>, Fault> {
    let mut config = body.object("output_config")?;
    let (field, mut format) = match body.has("output_format") {
        true => ("output_format", body.object("output_format")?),
        false => ("output_config", config.object("format")?),
    };
    // It is a hint, and these models have no levels of effort.
    config.ignore(&["effort"]);
    config.refuse_the_rest()?;
    match format.text("type")?.as_str() {
        "" => format.refuse_the_rest().map(|()| None),
        "json_schema" => {
            Ok(Some(Schema { field, value: format.value("schema").unwrap_or(json!({})) }))
        }
        other => Err(format.unsupported("type", other)),
    }
}
