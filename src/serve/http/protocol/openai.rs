//! What OpenAI's two protocols have in common. Where completions wrap an object in a field that is named
//! after its type, responses have it flat, and both forms are read for either.

use serde_json::{Value, json};

use crate::serve::http::fault::Fault;
use crate::serve::http::fields::Fields;
use crate::serve::http::tools::{Schema, Tool, ToolChoice, Tools};

pub fn describe_fault(fault: &Fault) -> Value {
    let kind =
        if fault.status.is_server_error() { "server_error" } else { "invalid_request_error" };
    json!({"error": {"message": fault.message, "type": kind, "param": fault.param, "code": fault.code}})
}

fn unwrapped(mut outer: Fields, kind: &str) -> Result<Fields, Fault> {
    if !outer.has(kind) {
        return Ok(outer);
    }
    let inner = outer.object(kind)?;
    outer.ignore(&["cache_control"]);
    outer.refuse_the_rest().map(|()| inner)
}

fn function(mut tool: Fields) -> Result<Fields, Fault> {
    match tool.need::<String>("type")?.as_str() {
        "function" => unwrapped(tool, "function"),
        other => Err(tool.unsupported("type", other)),
    }
}

pub fn read_tools(body: &mut Fields) -> Result<Tools, Fault> {
    let read = |tool| Tool::read(function(tool)?, "parameters");
    let tools = body.objects("tools")?.into_iter().map(read).collect::<Result<_, _>>()?;
    Tools::new(tools, read_choice(body)?, body.take("parallel_tool_calls")?.unwrap_or(true))
}

fn read_choice(body: &mut Fields) -> Result<ToolChoice, Fault> {
    if body.is_text("tool_choice") {
        return ToolChoice::named_by(&body.text("tool_choice")?, body, "tool_choice");
    }
    let mut choice = body.object("tool_choice")?;
    match choice.text("type")?.as_str() {
        "" if !choice.has("function") => Ok(ToolChoice::Auto),
        "function" | "" => Ok(ToolChoice::Named(unwrapped(choice, "function")?.need("name")?)),
        "allowed_tools" => {
            let mut allowed = unwrapped(choice, "allowed_tools")?;
            let names =
                allowed.objects("tools")?.into_iter().map(|tool| function(tool)?.need("name"));
            let names = names.collect::<Result<_, _>>()?;
            Ok(ToolChoice::Allowed { names, is_required: allowed.text("mode")? == "required" })
        }
        word => ToolChoice::named_by(word, &choice, "type"),
    }
}

/// `format` is the object that stands under `field`.
pub fn read_format(mut format: Fields, field: &'static str) -> Result<Option<Schema>, Fault> {
    let value = match format.text("type")?.as_str() {
        "text" | "" => return format.refuse_the_rest().map(|()| None),
        // llama.cpp's clients put a schema here.
        "json_object" => format.value("schema").unwrap_or(json!({"type": "object"})),
        "json_schema" => {
            format = unwrapped(format, "json_schema")?;
            format.ignore(&["name", "description", "strict"]);
            format.value("schema").unwrap_or(json!({}))
        }
        other => return Err(format.unsupported("type", other)),
    };
    format.refuse_the_rest().map(|()| Some(Schema { field, value }))
}
