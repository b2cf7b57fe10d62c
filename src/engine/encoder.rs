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
