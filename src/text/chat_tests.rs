//! Whatever a template shows, the model sees the whole chat.

use serde_json::json;

use proptest::prelude::*;

use super::adapt::adapt;
use super::calls::CallFormat;
use super::chat::{Chat, Ending, ToolCall, Turn};
use super::prompts::{Message, Role};
use super::sources::in_place_of_ollamas;
use super::template::ChatTemplate;
use super::thinking::Thinking;
use crate::testing::{TAGGED_TOOLS_TEMPLATE, assert_refused, seeded};

/// Like Llama 3's, it takes one call a turn.
const BARE: &str = "{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.role }}]\
    {% if m.tool_calls is defined %}{% if m.tool_calls | length != 1 %}{{ raise_exception('one') }}{% endif %}\
    {% set call = m.tool_calls[0].function %}{\"name\": \"{{ call.name }}\", \"parameters\": {{ call.arguments | tojson }}}\
    {% else %}{{ m.content }}{% endif %}{% endfor %}";
/// Like SmolLM3's, it lists tools and renders no calls.
const LISTING: &str = "{% for tool in tools or [] %}{{ tool.function | string }}{% endfor %}\
    {% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
const NO_TOOLS: &str = "{% for m in messages %}[{{ m.role }}]{{ m.content }}.{% endfor %}";
/// Like SmolLM3's, it keeps only a first system message.
const FIRST_SYSTEM: &str = "{% for m in messages %}{% if m.role != 'system' or loop.first %}[{{ m.role }}]{{ m.content }}{% endif %}{% endfor %}";
/// Like R1's, it keeps only the last.
const LAST_SYSTEM: &str = "{% for m in messages | selectattr('role', 'eq', 'system') %}{{ m.content if loop.last }}{% endfor %}\
    {% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}{% endfor %}";
/// Like Gemma's, it takes no system message, and the roles must alternate.
const STRICT: &str = "{% for m in messages %}{% if m.role == 'system' or not loop.first and m.role == loop.previtem.role %}\
    {{ raise_exception('no') }}{% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}";
const TAGGED_CALLS: &str = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>\n\
    <tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 2}}\n</tool_call>";

fn template(source: &str) -> ChatTemplate {
    ChatTemplate::new(source.into(), None, None)
}

fn render(source: &str, chat: &Chat) -> String {
    let template = template(source);
    chat.cut(template.render_with(&adapt(chat, Some(&template)).unwrap().to_json()).unwrap())
        .unwrap()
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
    let plain = render(NO_TOOLS, &chat);
    let (system, rest) = plain.split_once("[user]Sum.").unwrap();
    assert!(system.contains(r#""name": "add""#) && system.contains("<tool_call>"), "{system}");
    assert_eq!(
        rest,
        format!("[assistant]{TAGGED_CALLS}.[user]<tool_response>\n3\n</tool_response>.")
    );
}

#[test]
fn the_format_of_calls_is_read_from_the_template() {
    let found =
        [TAGGED_TOOLS_TEMPLATE, BARE, LISTING, NO_TOOLS].map(|source| template(source).habits());
    assert_eq!(found.map(|support| support.lists_tools), [true, true, true, false]);
    assert_eq!(
        found.map(|support| support.call_format == CallFormat::Bare),
        [false, true, false, false]
    );
}

#[test]
fn each_family_is_told_by_how_its_template_starts_a_call() {
    let starts = [
        ("<|tool_call|>", CallFormat::List("<|tool_call|>")),
        ("[TOOL_CALLS][{NAME", CallFormat::List("[TOOL_CALLS]")),
        ("[TOOL_CALLS]NAME", CallFormat::Mistral),
        ("<tool_call>\n<function=NAME>", CallFormat::Qwen35),
        ("<function name=\"NAME\"", CallFormat::MiniCpm),
        ("<|tool_call>call:NAME", CallFormat::Gemma),
    ];
    for (start, format) in starts {
        let call = start
            .replace("NAME", "{{- messages[-1].tool_calls[0].function.name }}")
            .replace("{{{", "{ {{");
        let source =
            format!("{{{{ tools }}}}{{% if messages[-1].tool_calls %}}{call}{{% endif %}}");
        assert_eq!(template(&source).habits().call_format, format);
    }
}

#[test]
fn calls_get_short_ids_for_a_template_that_refuses_others() {
    let source = "{{ tools[0].function.name if tools }}{% for m in messages %}{{ m.content }}\
        {% for call in m.tool_calls or [] %}{{ raise_exception('Nine!') if call.id | length != 9 }}\
        [{{ call.function.name }} {{ call.id }}]{% endfor %}{{ m.tool_call_id or '' }}{% endfor %}";
    let mut chat = two_calls_and_a_result();
    chat.turns[1].calls[1].id = "call_0123456789abcdef".into();
    chat.turns[2].call_id = Some("call_0123456789abcdef".into());
    assert_eq!(render(source, &chat), "addSum[add c00000000][add c00000001]3c00000001");
}

#[test]
fn an_open_turn_ends_the_prompt_with_its_own_text() {
    let messages = [Message::new(Role::User, "Hi"), Message::new(Role::Assistant, "<think>Well, ")];
    let chat = Chat { ending: Ending::OpenTurn, ..Chat::new(&messages, false) };
    assert_eq!(render(NO_TOOLS, &chat), "[user]Hi.[assistant]<think>Well, ");
    assert_eq!(template(NO_TOOLS).habits().thinking_after(&chat, "Well, "), Thinking::Begun);
}

#[test]
fn several_system_messages_are_joined_only_where_the_template_needs_that() {
    let roles = [Role::System, Role::System, Role::User, Role::System];
    let messages: Vec<Message> = roles
        .into_iter()
        .zip("ABCD".chars())
        .map(|(role, text)| Message::new(role, text))
        .collect();
    let chat = Chat::new(&messages, false);
    assert_eq!(render(NO_TOOLS, &chat), "[system]A.[system]B.[user]C.[system]D.");
    assert_eq!(render(FIRST_SYSTEM, &chat), "[system]A\n\nB[user]C[user]D");
    assert_eq!(render(LAST_SYSTEM, &chat), "A\n\nB[user]C[user]D");
    assert_eq!(render(STRICT, &chat), "[user]A\n\nB\n\nC\n\nD");
    assert_refused(
        adapt(&chat, Some(&template("{{ messages[0].content[:3] }}"))),
        &["leaves out", "user"],
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_template_shows_every_message_call_and_tool_of_any_chat(
        source in prop::sample::select(vec![TAGGED_TOOLS_TEMPLATE, BARE, LISTING, NO_TOOLS, FIRST_SYSTEM, LAST_SYSTEM, STRICT]),
        turns in prop::collection::vec((0..4usize, 0..3usize), 1..7),
        tools in 0..3usize,
    ) {
        let mut names = Vec::new();
        let mut name = || {
            names.push(format!("name{}_", names.len()));
            names[names.len() - 1].clone()
        };
        let mut chat = Chat::default();
        for (role, calls) in turns {
            let role = [Role::System, Role::User, Role::Assistant, Role::Tool][role];
            let mut turn = Turn::from(Message::new(role, name()));
            for _ in 0..if role == Role::Assistant { calls } else { 0 } {
                turn.calls.push(ToolCall { id: "id".into(), name: name(), arguments: json!({}) });
            }
            chat.turns.push(turn);
        }
        chat.tools = (0..tools).map(|_| json!({"function": {"name": name()}})).collect();
        let text = render(source, &chat);
        prop_assert!(names.iter().all(|name| text.contains(name)), "{}", text);
    }
}

#[test]
fn an_ollama_template_gives_way_to_its_familys_or_refuses_a_chat() {
    let chat = Chat::new(&[Message::new(Role::User, "Hi")], false);
    let own = |source| in_place_of_ollamas(source).unwrap();
    assert_eq!(
        render(&own("<|im_start|>{{ .Prompt }}"), &chat),
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    );
    assert!(template(&own("<|im_start|></think>")).habits().has_thinking_switch);
    assert!(
        render(&own("<|start_header_id|>"), &chat)
            .contains("user<|end_header_id|>\n\nHi<|eot_id|>")
    );
    assert_eq!(render(&own("<｜User｜>"), &chat), "<｜User｜>Hi<｜Assistant｜><think>\n");
    assert_refused(adapt(&chat, Some(&template(&own("[INST] {{ .Prompt }}")))), &["Ollama", "Hub"]);
    assert_eq!(in_place_of_ollamas("{{ .Prompt }}"), None);
}

#[test]
fn thinking_is_expected_of_a_model_that_always_thinks() {
    let chat = Chat::new(&[Message::new(Role::User, "Hi")], false);
    let thinking = |ending: &str| {
        let source = format!("{{{{ messages[0].content }}}}{ending}");
        template(&source).habits().thinking_after(&chat, &render(&source, &chat))
    };
    let endings = ["<｜Assistant｜>", "<think>\n", "<think></think>", "[assistant]"];
    assert_eq!(
        endings.map(thinking),
        [Thinking::Expected, Thinking::Begun, Thinking::Possible, Thinking::Possible]
    );
}
