//! From a chat's turns to the model's prompt, and reading the start of one while it is being typed.

use std::sync::Arc;

use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::encoder::Encoder;
use crate::engine::prompt_cache::{CacheUse, PromptCache};
use crate::engine::request::Request;
use crate::gui::reply::{Answer, Setup, Turn};
use crate::model::shared_length;
use crate::text::EncodedPrompt;
use crate::text::chat::Chat;
use crate::text::document::message_with;
use crate::text::prompts::{Message, Role};

/// A step reads all the weights however few its rows are, so fewer tokens than this wait for more.
const FEWEST_TO_READ: usize = 8;
/// Fewer than this are quicker to read again than to keep.
const FEWEST_TO_KEEP: usize = 100;
/// The text that follows can change how this many tokens before it are cut.
const UNSETTLED: usize = 2;

/// A chat whose last turn is still being typed.
pub struct Unsent {
    /// The last one ends with a whole word.
    pub turns: Vec<Arc<Turn>>,
    pub setup: Setup,
    pub request: Request,
    pub cache: CacheUse,
}

/// With `question` in place of the last turn's own.
fn encode_with(
    encoder: &Encoder,
    turns: &[Arc<Turn>],
    setup: &Setup,
    question: &str,
) -> Result<EncodedPrompt> {
    let mut messages: Vec<Message> =
        setup.system.iter().map(|text| Message::new(Role::System, text)).collect();
    if let Some((last, earlier)) = turns.split_last() {
        for turn in earlier.iter().skip(setup.first_turn) {
            messages.push(Message::new(Role::User, turn.message()));
            messages.extend(turn.spoken_answer().map(|text| Message::new(Role::Assistant, text)));
        }
        messages.push(Message::new(Role::User, message_with(&last.attachments, question)));
    }
    encoder.encode_chat(&Chat { date: setup.date, ..Chat::new(&messages, setup.thinking) })
}

/// How many tokens stay the same whatever follows `start` in the last turn's question.
fn settled_length(
    encoder: &Encoder,
    turns: &[Arc<Turn>],
    setup: &Setup,
    start: &str,
) -> Result<usize> {
    let going_on = |word: &str| encode_with(encoder, turns, setup, &format!("{start}{word}"));
    let shared = shared_length(&going_on("a")?.tokens, &going_on("b")?.tokens);
    Ok(shared.saturating_sub(UNSETTLED))
}

fn attachments_end(encoder: &Encoder, turns: &[Arc<Turn>], setup: &Setup) -> Option<usize> {
    turns.last()?.attachments.first()?;
    settled_length(encoder, turns, setup, "").ok()
}

/// The prompt that `answer` was given, or would be, as the reply to the last of `turns`. It ends
/// with what the user wrote of the reply.
pub fn encode(encoder: &Encoder, turns: &[Arc<Turn>], answer: &Answer) -> Result<EncodedPrompt> {
    let question = turns.last().map_or("", |turn| &turn.prompt);
    let mut prompt = encode_with(encoder, turns, &answer.setup, question)?;
    prompt.attachments_end = attachments_end(encoder, turns, &answer.setup);
    encoder.extend(prompt, &answer.written, &[])
}

impl Unsent {
    /// A prompt that the message might become, and how much of that it surely starts with.
    fn settled(&self, encoder: &Encoder) -> Result<(EncodedPrompt, usize)> {
        let Self { turns, setup, .. } = self;
        let start = turns.last().map_or("", |turn| &turn.prompt);
        let mut prompt = encode_with(encoder, turns, setup, &format!("{start}a"))?;
        prompt.attachments_end = attachments_end(encoder, turns, setup);
        Ok((prompt, settled_length(encoder, turns, setup, start)?))
    }

    pub fn read_ahead(
        &self,
        engine: &mut Engine,
        cache: &PromptCache,
        watch: &Watch,
    ) -> Result<()> {
        // Whatever is wrong with the message is said when it is sent.
        let Ok((prompt, length)) = self.settled(&engine.encoder()) else { return Ok(()) };
        cache.recall(engine, self.cache.chat, &prompt.tokens[..length]);
        if length < shared_length(engine.model().cached(0), &prompt.tokens) + FEWEST_TO_READ {
            return Ok(());
        }
        if engine.read_ahead(&prompt, length, &self.request, watch)? >= FEWEST_TO_KEEP {
            // A chat with no message yet has no file, so nothing would ever delete its state from the disk.
            cache.remember(engine, self.cache, self.turns.len() > 1);
        }
        Ok(())
    }
}
