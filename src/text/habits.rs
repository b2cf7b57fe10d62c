//! What a template does with tools and with thinking. That is found by rendering samples, since its
//! source says too little.

use serde_json::json;

use super::calls::CallFormat;
use super::chat::{Chat, ToolCall, Turn};
use super::prompts::{Message, Role};
use super::tags::with_usual_thinking_tags;
use super::template::ChatTemplate;
use super::thinking::{THINKING_END, THINKING_START, Thinking};

/// DeepSeek's name for the assistant. The first templates of its R1 models leave it to them to open
/// their thinking, which they always do.
const R1_ASSISTANT: &str = "<｜Assistant｜>";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Habits {
    pub lists_tools: bool,
    pub renders_calls: bool,
    pub call_format: CallFormat,
    pub has_thinking_switch: bool,
    /// It is told to put its answer between tags, when it thinks.
    pub wraps_answer: bool,
    /// The model thinks unless the prompt ends in a closed thought.
    thinks_unless_closed: bool,
}

impl Habits {
    pub(super) fn of(template: &ChatTemplate) -> Self {
        let render = |chat: &Chat| template.render_with(&chat.to_json()).unwrap_or_default();
        let mut chat = Chat::new(&[Message::new(Role::User, "Hello")], false);
        let (plain, thinking) = (render(&chat), render(&Chat { thinking: true, ..chat.clone() }));

        let parameters = json!({"type": "object", "properties": {}});
        let function =
            json!({"name": "listed_tool", "description": "A tool.", "parameters": parameters});
        chat.tools.push(json!({"type": "function", "function": function}));
        let lists_tools = render(&chat).contains("listed_tool");
        let call =
            ToolCall { id: "call00001".into(), name: "called_tool".into(), arguments: json!({}) };
        chat.turns.push(Turn { calls: vec![call], ..Message::new(Role::Assistant, "").into() });
        let with_call = render(&chat);
        Self {
            lists_tools,
            renders_calls: with_call.contains("called_tool"),
            call_format: if lists_tools {
                CallFormat::of(&with_call, "called_tool")
            } else {
                CallFormat::Tagged
            },
            wraps_answer: thinking.contains("<response></response>"),
            has_thinking_switch: plain != thinking,
            thinks_unless_closed: [THINKING_END, R1_ASSISTANT]
                .iter()
                .any(|end| with_usual_thinking_tags(&plain).trim_end().ends_with(end)),
        }
    }

    /// `prompt` is what `chat` became.
    pub fn thinking_after(self, chat: &Chat, prompt: &str) -> Thinking {
        let ending = with_usual_thinking_tags(
            &prompt[prompt.floor_char_boundary(prompt.len().saturating_sub(64))..],
        );
        let ending = ending.trim_end();
        match chat.open_text() {
            Some(text) if text.rfind(THINKING_START) > text.rfind(THINKING_END) => Thinking::Begun,
            Some(_) => Thinking::Off,
            None if ending.ends_with(THINKING_START) => Thinking::Begun,
            None if ending.ends_with(THINKING_END) => Thinking::Possible,
            None if chat.thinking || self.thinks_unless_closed => Thinking::Expected,
            None => Thinking::Possible,
        }
    }
}
