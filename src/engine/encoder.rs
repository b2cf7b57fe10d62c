//! From messages to a prompt that fits the context.

use std::sync::Arc;

use super::Engine;
use crate::base::error::{Error, Result, refuse};
use crate::base::remedy::Remedy;
use crate::sample::{Sampler, SamplingOptions};
use crate::text::Tokenizer;
use crate::text::prompts::{EncodedPrompt, Message};
use crate::weights::config::{Config, RecommendedSampling};

pub const PROMPT_LIMIT: usize = 4 << 20;

/// How messages become a prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Chat { thinking: bool },
    Raw,
}

/// Turns messages into a prompt that fits, and options into a sampler, on any thread.
#[derive(Clone)]
pub struct Encoder {
    tokenizer: Arc<Tokenizer>,
    context: usize,
    max_positions: usize,
    recommended_sampling: Option<RecommendedSampling>,
}

impl Encoder {
    pub fn sampler(&self, options: SamplingOptions, framing: Framing) -> Sampler {
        options.sampler(self.recommended_sampling, framing == Framing::Chat { thinking: true })
    }

    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<EncodedPrompt> {
        let bytes: usize = messages.iter().map(|message| message.content.len()).sum();
        if bytes > PROMPT_LIMIT {
            refuse!("the prompt is over the limit of 4 MiB. Shorten it.");
        }
        let last = messages.last().map_or("", |message| &message.content);
        if last.is_empty() || (last.trim().is_empty() && framing != Framing::Raw) {
            refuse!(
                "the prompt is empty (0 tokens, in a context of {}). Write something to answer.",
                self.context
            );
        }
        self.check_room(self.tokenizer.fewest_tokens(bytes), "at least ")?;
        let (tokens, chat) = match framing {
            Framing::Chat { thinking } => {
                (self.tokenizer.encode_chat(messages, thinking)?, messages)
            }
            Framing::Raw => (self.tokenizer.encode_raw(last)?, &[][..]),
        };
        self.check_room(tokens.len(), "")?;
        Ok(EncodedPrompt { tokens, chat: chat.to_vec() })
    }

    #[cfg(feature = "gui")]
    pub fn context(&self) -> usize {
        self.context
    }

    /// Whether the chat template has a switch for thinking.
    #[cfg(feature = "gui")]
    pub fn can_think(&self) -> bool {
        let chat = [Message::new(crate::text::prompts::Role::User, "Hello")];
        let render = |thinking| self.tokenizer.template()?.render(&chat, thinking).ok();
        render(true) != render(false)
    }

    /// A prompt with the start of its reply, which is `text` and then `tokens`.
    #[cfg(feature = "gui")]
    pub fn extend(
        &self,
        prompt: EncodedPrompt,
        text: &str,
        tokens: &[u32],
    ) -> Result<EncodedPrompt> {
        self.tokenizer.check_ids(tokens)?;
        if text.is_empty() && tokens.is_empty() {
            return Ok(prompt);
        }
        self.check_room(self.tokenizer.fewest_tokens(text.len()), "at least ")?;
        let all = [&prompt.tokens, &self.tokenizer.encode(text, false)?, tokens].concat();
        self.check_room(all.len(), "")?;
        // Without the chat, a draft model reads these very tokens, and so sees the reply's start too.
        Ok(all[..].into())
    }

    /// Refuses a reply that this model could not have given to the prompt.
    #[cfg(feature = "gui")]
    pub fn check_reply(&self, prompt: &EncodedPrompt, reply: &[u32]) -> Result<()> {
        self.tokenizer.check_ids(reply)?;
        self.check_room(prompt.tokens.len() + reply.len().saturating_sub(1), "")
    }

    pub(super) fn check_room(&self, tokens: usize, qualifier: &str) -> Result<()> {
        let (context, most) = (self.context, self.max_positions);
        if tokens == 0 && qualifier.is_empty() {
            refuse!("the prompt has no tokens. Write something to answer.");
        }
        if tokens >= context {
            let problem = format!(
                "the prompt has {qualifier}{tokens} tokens, which leaves no room for a reply in a context of {context}."
            );
            return Err(match context < most {
                true => Error::Overlong(problem).with(Remedy::ShortenOrRaiseContext(most)),
                false => Error::Overlong(format!("{problem} Shorten it.")),
            });
        }
        Ok(())
    }
}

impl Engine {
    pub fn encoder(&self) -> Encoder {
        let Config { max_positions, recommended_sampling, .. } = *self.model.config();
        Encoder {
            tokenizer: Arc::clone(&self.tokenizer),
            context: self.context(),
            max_positions,
            recommended_sampling,
        }
    }

    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<EncodedPrompt> {
        self.encoder().encode(messages, framing)
    }
}
