use serde::Deserialize;
use serde_json::Value;

use crate::serve::http::controls::Names;
use crate::serve::http::fault::Fault;
use crate::serve::http::fields::Fields;
use crate::serve::http::prepare::MOST_CHOICES;
use crate::serve::http::protocol::openai::{read_format, read_tools};
use crate::serve::http::query::{Echo, Input, Query, RawPrompt, Reader, thinks_at};
use crate::serve::http::tools::Schema;
use crate::text::chat::Turn;
use crate::text::prompts::{Message, Role};

const NAMES: Names = Names {
    length: &["max_completion_tokens", "max_tokens", "n_predict", "num_predict"],
    stop: "stop",
};
/// What clients keep in a message beside what it says.
const NOTES_ON_MESSAGES: [&str; 7] = [
    "id",
    "annotations",
    "parsed",
    "cache_control",
    "provider_specific_fields",
    "prefix",
    "status",
];

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, token ids, or a list of either")]
enum RawPrompts {
    One(RawPrompt),
    Many(Vec<RawPrompt>),
}

pub fn read_chat(reader: &Reader, body: &mut Fields) -> Result<Query, Fault> {
    if !body.has("messages") {
        return Err(body.fault("messages", "it is missing or empty"));
    }
    let turns = body.objects("messages")?.into_iter().map(|message| read_turn(reader, message));
    let turns = turns.collect::<Result<_, _>>()?;
    let thinking = thinks_at(body.take("reasoning_effort")?);
    let chat = reader.chat(body, turns, thinking)?;
    if body.flag("echo")? {
        return Err(body.fault("echo", "a chat has no echo. Use /v1/completions."));
    }
    read_the_rest(reader, body, Input::Chat(chat))
}

pub fn read_prompts(reader: &Reader, body: &mut Fields) -> Result<Query, Fault> {
    // It does nothing without a chat, and clients send it to both routes.
    body.ignore(&["chat_template_kwargs"]);
    let prompts = match body.need("prompt")? {
        RawPrompts::One(prompt) => vec![prompt],
        RawPrompts::Many(prompts) => prompts,
    };
    let mut query = read_the_rest(reader, body, Input::Prompts(prompts))?;
    if !query.tools.callable().is_empty() {
        return Err(body.fault("tools", "tools need a chat. Use /v1/chat/completions."));
    }
    query.form.echo = match (body.flag("echo")?, query.controls.request.max_tokens) {
        (false, _) => Echo::ReplyOnly,
        (true, 0) => Echo::PromptOnly,
        (true, _) => Echo::PromptAndReply,
    };
    Ok(query)
}

fn read_the_rest(reader: &Reader, body: &mut Fields, input: Input) -> Result<Query, Fault> {
    let mut controls = reader.controls(body, NAMES)?;
    // A chat has a switch and a count, and a completion has just the count.
    let top = body.count("top_logprobs")?.filter(|&count| count > 0);
    match body.value("logprobs") {
        None | Some(Value::Bool(false)) => controls.report_logprobs("top_logprobs", top)?,
        Some(Value::Bool(true)) => controls.report_logprobs("top_logprobs", top.or(Some(0)))?,
        Some(count) => match count.as_u64().map(|count| count as usize) {
            Some(0) if matches!(input, Input::Chat(_)) => {
                controls.report_logprobs("top_logprobs", top)?
            }
            Some(count) => controls.report_logprobs("logprobs", Some(count))?,
            None => return Err(body.fault("logprobs", "use true, false or a count")),
        },
    }

    let mut query = Query::new(input, controls, body)?;
    query.tools = read_tools(body)?;
    query.schema = read_schema(reader, body)?;
    query.prediction = body.object("prediction")?.content("content", "")?;
    query.form.streams_usage = body.object("stream_options")?.flag("include_usage")?;
    query.form.replies_per_prompt = body.count("n")?.unwrap_or(1).max(1);
    if query.form.replies_per_prompt > MOST_CHOICES {
        return Err(body.fault("n", format!("ask for at most {MOST_CHOICES}")));
    }
    Ok(query)
}

fn read_schema(reader: &Reader, body: &mut Fields) -> Result<Option<Schema>, Fault> {
    let mut schema = read_format(body.object("response_format")?, "response_format")?;
    // vLLM's and llama.cpp's names.
    for field in ["guided_json", "json_schema"] {
        let value = match body.value(field) {
            None => continue,
            Some(_) if schema.is_some() => return Err(body.fault(field, "give one schema only")),
            Some(Value::String(text)) => reader.budget.parse(text.as_bytes(), &[]),
            Some(value) => Ok(value),
        };
        schema = Some(Schema { field, value: value.map_err(|error| body.fault(field, error))? });
    }
    Ok(schema)
}

fn read_turn(reader: &Reader, mut message: Fields) -> Result<Turn, Fault> {
    let role: Role = message.need("role")?;
    let mut content = message.content("content", "\n")? + &message.text("refusal")?;
    // Templates have no place for a speaker's name. A tool's is in the call that it answers.
    let name = message.take::<String>("name")?;
    if let Some(name) = name.filter(|_| role != Role::Tool && !content.is_empty()) {
        content = format!("{name}: {content}");
    }
    let mut turn = Turn::from(Message::new(role, content));
    turn.call_id = message.take("tool_call_id")?;
    for field in ["reasoning_content", "reasoning", "thinking"] {
        turn.reasoning = turn.reasoning.or(message.take(field)?);
    }
    for mut call in message.objects("tool_calls")? {
        let mut function = call.object("function")?;
        turn.calls.push(reader.call(call.text("id")?, &mut function, "arguments")?);
    }
    if message.has("function_call") {
        turn.calls.push(reader.call(
            String::new(),
            &mut message.object("function_call")?,
            "arguments",
        )?);
    }
    message.ignore(&NOTES_ON_MESSAGES);
    message.refuse_the_rest().map(|()| turn)
}
