//! A prompt in tokens, with what the drafters need to know of it.

use super::prompts::Message;
use super::thinking::Thinking;

/// A prompt as the model reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncodedPrompt {
    pub tokens: Vec<u32>,
    /// The chat that it was made from, for a draft model with a template of its own. Empty for raw text.
    pub chat: Vec<Message>,
    /// What the reply is expected to be, for drafting from. Usually empty.
    pub prediction: Vec<u32>,
    pub thinking: Thinking,
    /// Where the last message's attachments end, which an edit of that message is likely to go back to.
    pub attachments_end: Option<usize>,
}

impl From<&[u32]> for EncodedPrompt {
    fn from(tokens: &[u32]) -> Self {
        Self { tokens: tokens.to_vec(), ..Self::default() }
    }
}
