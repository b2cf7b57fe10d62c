//! From messages to a prompt that fits the context.

use std::sync::{Arc, Mutex, PoisonError};

use super::Engine;
use crate::base::error::{Error, Result, refuse};
use crate::base::remedy::Remedy;
use crate::logits::grammar::{Grammar, GrammarCompiler};
use crate::logits::shape::Shape;
use crate::sample::{Sampler, SamplingOptions};
use crate::text::EncodedPrompt;
use crate::text::Tokenizer;
use crate::text::chat::{Chat, Ending, Turn};
use crate::text::document::Document;
use crate::text::prompts::{Message, PROMPT_LIMIT, Prompt, Role};
use crate::text::thinking::Thinking;
use crate::weights::config::{Config, RecommendedSampling};

/// Prose takes about four, so no real document of more than this for each token fits.
const MOST_BYTES_A_TOKEN: usize = 16;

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
    thinking_sampling: RecommendedSampling,
    /// Made for the first grammar, and shared by every clone.
    grammars: Arc<Mutex<Option<GrammarCompiler>>>,
}

impl Encoder {
    pub fn sampler(&self, options: SamplingOptions, thinking: Thinking) -> Sampler {
        let familys = Some(self.thinking_sampling).filter(|_| thinking.is_expected());
        options.sampler(self.recommended_sampling.or(familys), thinking.is_expected())
    }

    /// For a job whose prompts share one request: what a plain question would get.
    pub fn thinking_under(&self, system: Option<&str>, framing: Framing) -> Thinking {
        let sample = self.encode(&Prompt::from_text("Hello").with_system(system), framing);
        sample.map(|prompt| prompt.thinking).unwrap_or_default()
    }

    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<EncodedPrompt> {
        match framing {
            Framing::Chat { thinking } => self.encode_chat(&Chat::new(messages, thinking)),
            Framing::Raw => self.encode_raw(messages.last().map_or("", |last| &last.content)),
        }
    }

    pub fn encode_raw(&self, text: &str) -> Result<EncodedPrompt> {
        if text.is_empty() {
            return Err(self.empty());
        }
        self.check_text(text)?;
        self.checked(self.tokenizer.encode_raw(text)?)
    }

    pub fn encode_chat(&self, chat: &Chat) -> Result<EncodedPrompt> {
        let is_blank = |Turn { message, calls, .. }: &Turn| {
            message.content.trim().is_empty() && message.role != Role::Tool && calls.is_empty()
        };
        if chat.turns.last().is_none_or(is_blank) {
            return Err(self.empty());
        }
        // A template can make much of little, so it sees nothing that plainly cannot fit.
        let bytes: usize = chat.turns.iter().map(|turn| turn.message.content.len()).sum();
        self.check_bytes(bytes)?;
        self.check_room(chat.turns.len(), "at least ")?;
        let text = self.render(chat)?;
        self.check_room(self.tokenizer.count_in_pieces(&text, self.context)?, "at least ")?;
        let prompt = self.checked(self.tokenizer.encode_rendered(&text)?)?;
        let habits = self.tokenizer.habits(chat);
        // A draft model that is given no chat reads the prompt's own text.
        let messages = (chat.ending == Ending::NewTurn).then(|| chat.messages(habits.call_format));
        let thinking = habits.thinking_after(chat, &text);
        Ok(EncodedPrompt { chat: messages.unwrap_or_default(), thinking, ..prompt })
    }

    /// Exact for a chat that fits the context, and a close lower bound for one that does not.
    pub fn count(&self, chat: &Chat) -> Result<usize> {
        if chat.turns.iter().map(|turn| turn.message.content.len()).sum::<usize>() > PROMPT_LIMIT {
            return Err(over_the_limit());
        }
        let text = self.render(chat)?;
        match self.tokenizer.count_in_pieces(&text, usize::MAX)? {
            many if many >= self.context => Ok(many),
            _ => Ok(self.tokenizer.encode_rendered(&text)?.len()),
        }
    }

    fn render(&self, chat: &Chat) -> Result<String> {
        let text = self.tokenizer.render(chat)?;
        if text.len() > 2 * PROMPT_LIMIT { Err(over_the_limit()) } else { Ok(text) }
    }

    /// A prompt that is tokens already.
    pub fn checked(&self, tokens: Vec<u32>) -> Result<EncodedPrompt> {
        self.check_room(tokens.len(), "")?;
        Ok(EncodedPrompt { tokens, ..EncodedPrompt::default() })
    }

    pub fn grammar(&self, shape: &Shape) -> Result<Grammar> {
        let mut compiler = self.grammars.lock().unwrap_or_else(PoisonError::into_inner);
        let own = match &*compiler {
            Some(own) => own.clone(),
            None => compiler.insert(GrammarCompiler::new(&self.tokenizer)?).clone(),
        };
        drop(compiler);
        own.compile(shape)
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Refuses a text that cannot fit, in little time and memory.
    pub fn check_text(&self, text: &str) -> Result<()> {
        self.check_bytes(text.len())?;
        self.check_room(self.tokenizer.count_in_pieces(text, self.context)?, "at least ")
    }

    /// The longest text that could fit the context.
    pub fn most_bytes(&self) -> usize {
        self.context.saturating_mul(MOST_BYTES_A_TOKEN).min(PROMPT_LIMIT)
    }

    /// Exact for a text that fits the context, and a lower bound for one that does not.
    pub fn count_text(&self, text: &str) -> Result<usize> {
        match self.tokenizer.count_in_pieces(text, self.context)? {
            many if many >= self.context => Ok(many),
            _ => Ok(self.tokenizer.encode_plain(text)?.len()),
        }
    }

    /// Gives a document its size in tokens, and refuses one that leaves no room for a reply.
    pub fn measure(&self, document: Document) -> Result<Document> {
        let tokens = self.count_text(&document.text)?;
        self.check_length(&format!("the file {}", document.name), tokens, "at least ")?;
        Ok(Document { tokens: Some(tokens), ..document })
    }

    fn check_bytes(&self, bytes: usize) -> Result<()> {
        if bytes > PROMPT_LIMIT {
            return Err(over_the_limit());
        }
        self.check_room(self.tokenizer.fewest_tokens(bytes), "at least ")
    }

    fn empty(&self) -> Error {
        Error::Request(format!(
            "the prompt is empty (0 tokens, in a context of {}). Write something to answer.",
            self.context
        ))
    }

    pub fn context(&self) -> usize {
        self.context
    }

    /// Whether the chat template has a switch for thinking.
    pub fn can_think(&self) -> bool {
        self.tokenizer.habits(&Chat::default()).has_thinking_switch
    }

    /// A prompt with the start of its reply, which is `text` and then `tokens`.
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
        Ok(EncodedPrompt { thinking: prompt.thinking, ..all[..].into() })
    }

    /// Refuses a reply that this model could not have given to the prompt.
    pub fn check_reply(&self, prompt: &EncodedPrompt, reply: &[u32]) -> Result<()> {
        self.tokenizer.check_ids(reply)?;
        self.check_room(prompt.tokens.len() + reply.len().saturating_sub(1), "")
    }

    pub fn check_room(&self, tokens: usize, qualifier: &str) -> Result<()> {
        if tokens == 0 && qualifier.is_empty() {
            refuse!("the prompt has no tokens. Write something to answer.");
        }
        self.check_length("the prompt", tokens, qualifier)
    }

    fn check_length(&self, what: &str, tokens: usize, qualifier: &str) -> Result<()> {
        let (context, most) = (self.context, self.max_positions);
        if tokens >= context {
            let problem = format!(
                "{what} has {qualifier}{tokens} tokens, which leaves no room for a reply in a context of {context}."
            );
            return Err(match context < most {
                true => Error::Overlong(problem).with(Remedy::ShortenOrRaiseContext(most)),
                false => Error::Overlong(format!("{problem} Shorten it.")),
            });
        }
        Ok(())
    }
}

fn over_the_limit() -> Error {
    Error::Overlong("the prompt is over the limit of 4 MiB. Shorten it.".into())
}

impl Engine {
    pub fn encoder(&self) -> Encoder {
        let Config { max_positions, recommended_sampling, architecture, .. } =
            *self.loaded.model.config();
        Encoder {
            tokenizer: Arc::clone(&self.loaded.tokenizer),
            context: self.context(),
            max_positions,
            recommended_sampling,
            thinking_sampling: architecture.thinking_sampling,
            grammars: Arc::default(),
        }
    }

    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<EncodedPrompt> {
        self.encoder().encode(messages, framing)
    }
}
