//! Tools in the three ways that templates treat them.

use serde_json::json;

use super::chat::{CallFormat, Chat, Ending, Thinking, ToolCall, Turn};
use super::prompts::{Message, Role};
use super::template::ChatTemplate;
use crate::testing::TAGGED_TOOLS_TEMPLATE;

/// Like Llama 3's, it takes one call a turn.
const BARE: &str = "{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.role }}]\
    {% if m.tool_calls is defined %}{% if m.tool_calls | length != 1 %}{{ raise_exception('one') }}{% endif %}\
    {% set call = m.tool_calls[0].function %}{\"name\": \"{{ call.name }}\", \"parameters\": {{ call.arguments | tojson }}}\
    {% else %}{{ m.content }}{% endif %}{% endfor %}";
/// Like SmolLM3's, it lists tools and renders no calls.
const LISTING: &str = "{% for tool in tools or [] %}{{ tool.function | string }}{% endfor %}\
    {% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
const NO_TOOLS: &str = "{% for m in messages %}[{{ m.role }}]{{ m.content }}.{% endfor %}";
const TAGGED_CALLS: &str = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>\n\
    <tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 2}}\n</tool_call>";

fn template(source: &str) -> ChatTemplate {
    ChatTemplate::new(source.into(), None, None)
}

fn render(source: &str, chat: &Chat) -> String {
    let template = template(source);
    chat.cut(template.render_with(&chat.to_json(template.tool_support())).unwrap()).unwrap()
}

fn two_calls_and_a_result() -> Chat {
    let call = |a| ToolCall { id: "id".into(), name: "add".into(), arguments: json!({"a": a}) };
    let turns = vec![
        Message::new(Role::User, "Sum").into(),
        Turn { calls: vec![call(1), call(2)], ..Message::new(Role::Assistant, "").into() },
        Message::new(Role::Tool, "3").into(),
    ];
    let tools = vec![json!({"type": "function", "function": {"name": "add", "strict": true}})];
    Chat { turns, tools, ..Chat::default() }
}

#[test]
fn every_kind_of_template_shows_the_model_every_call_and_result() {
    let chat = two_calls_and_a_result();
    assert_eq!(
        render(TAGGED_TOOLS_TEMPLATE, &chat),
        format!("add;[user]Sum[assistant]{TAGGED_CALLS}\n[tool]3[assistant]")
    );
    assert_eq!(
        render(BARE, &chat),
        r#"add[user]Sum[assistant]{"name": "add", "parameters": {"a": 1}}[assistant]{"name": "add", "parameters": {"a": 2}}[tool]3"#
    );
    assert_eq!(
        render(LISTING, &chat),
        format!("{{'name': 'add', 'strict': True}}[user]Sum[assistant]{TAGGED_CALLS}[tool]3")
    );
    assert_eq!(
        render(NO_TOOLS, &chat),
        format!("[user]Sum.[assistant]{TAGGED_CALLS}.[user]<tool_response>\n3\n</tool_response>.")
    );
}

#[test]
fn the_format_of_calls_is_read_from_the_template() {
    let found = [TAGGED_TOOLS_TEMPLATE, BARE, LISTING, NO_TOOLS]
        .map(|source| template(source).tool_support());
    assert_eq!(found.map(|support| support.lists_tools), [true, true, true, false]);
    assert_eq!(
        found.map(|support| support.format == CallFormat::Bare),
        [false, true, false, false]
    );
}

#[test]
fn an_open_turn_ends_the_prompt_with_its_own_text() {
    let messages = [Message::new(Role::User, "Hi"), Message::new(Role::Assistant, "<think>Well, ")];
    let chat = Chat { ending: Ending::OpenTurn, ..Chat::new(&messages, false) };
    assert_eq!(render(NO_TOOLS, &chat), "[user]Hi.[assistant]<think>Well, ");
    assert_eq!(chat.thinking_after("Well, "), Thinking::Begun);
}
