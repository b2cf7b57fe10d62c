//! One reply, from prompt to text, with its timings.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::reply::{Event, Reply};
use super::session::Session;
use super::writer::Writer;
use crate::base::error::{Error, Result, refuse};
use crate::base::watch::Watch;
use crate::decode::{StopReason, Target};
use crate::sample::Sampler;
use crate::text::Tokenizer;
use crate::text::prompts::Message;

pub const PROMPT_LIMIT: usize = 4 << 20;
const MOST_STOP_TEXTS: usize = 64;
const LONGEST_STOP_TEXT: usize = 1024;
pub const DEFAULT_ACCURACY: f32 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accuracy {
    /// The nearest calibrated level is used.
    Level(f32),
    Auto,
}

/// How to draft. None of it changes the reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drafting {
    pub accuracy: Accuracy,
    pub lookup: bool,
    pub ungated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub max_tokens: usize,
    pub stop_texts: Vec<String>,
    pub sampler: Sampler,
    /// Absent for the full model.
    pub drafting: Option<Drafting>,
    /// Skip the part of the prompt that the cache holds. Benchmarks do not, to time all of it.
    pub reuse_cache: bool,
}

/// How messages become a prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Chat { thinking: bool },
    Raw,
}

/// Short enough to type, and exact in JavaScript's numbers.
pub fn fresh_seed() -> u64 {
    fastrand::u32(..).into()
}

/// Turns messages into a prompt that fits, on any thread.
#[derive(Clone)]
pub struct Encoder {
    tokenizer: Arc<Tokenizer>,
    context: usize,
    max_positions: usize,
}

impl Encoder {
    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<Vec<u32>> {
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
        let prompt = match framing {
            Framing::Chat { thinking } => self.tokenizer.encode_chat(messages, thinking)?,
            Framing::Raw => self.tokenizer.encode_raw(last)?,
        };
        self.check_room(prompt.len(), "").map(|()| prompt)
    }

    fn check_room(&self, tokens: usize, qualifier: &str) -> Result<()> {
        let (context, most) = (self.context, self.max_positions);
        if tokens == 0 && qualifier.is_empty() {
            refuse!("the prompt has no tokens. Write something to answer.");
        }
        if tokens >= context {
            let raise = if context < most {
                format!(", or raise --context (up to {most})")
            } else {
                String::new()
            };
            return Err(Error::Overlong(format!(
                "the prompt has {qualifier}{tokens} tokens, which leaves no room for a reply in a \
                 context of {context}. Shorten it{raise}."
            )));
        }
        Ok(())
    }
}

impl Engine {
    pub fn encoder(&self) -> Encoder {
        let max_positions = self.model.config().max_positions;
        Encoder { tokenizer: Arc::clone(&self.tokenizer), context: self.context, max_positions }
    }

    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<Vec<u32>> {
        self.encoder().encode(messages, framing)
    }

    /// Cancelling is no error: the reply so far is returned.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        request: &Request,
        watch: &Watch,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Reply> {
        request.check()?;
        self.encoder().check_room(prompt.len(), "")?;
        let tokenizer = Arc::clone(&self.tokenizer);
        let mut writer = Writer::new(
            (&tokenizer, &self.heads, self.context),
            prompt.to_vec(),
            request,
            Box::new(on_event),
        );
        // The prompt's last token always runs, to give the reply's first.
        let reusable = if request.reuse_cache { &prompt[..prompt.len() - 1] } else { &[] };
        writer.transcript.stats.cached_tokens = self.model.keep_shared(0, reusable);
        let mut session = Session::new(self, request.sampler, request.drafting.is_some(), watch);
        let stop_reason = match run(&mut writer, &mut session, watch) {
            Err(Error::Cancelled) => StopReason::Cancelled,
            outcome => outcome?,
        };
        writer.finish(stop_reason, self.device())
    }
}

fn run(writer: &mut Writer, session: &mut Session, watch: &Watch) -> Result<StopReason> {
    let (Writer { decoder, transcript, .. }, start) = (writer, Instant::now());
    let (&last, rest) = decoder.tokens.split_last().expect("a prompt is never empty");
    if transcript.stats.cached_tokens < rest.len() {
        session.model.prefill(0, rest, transcript.stats.cached_tokens, watch)?;
    }
    let row = 0;
    session.start_row(row, last, rest.len())?;
    (0..session.layers()).try_for_each(|layer| session.run_layer(layer, 0..1))?;
    let mut stopped = decoder.first_token(session, row, &mut |step| transcript.hear(step))?;
    // Costs are measured once for many replies, so that is set-up, like prefill.
    if stopped.is_none() && decoder.policy.weighs_costs() {
        session.costs(decoder.tokens.len())?;
    }
    transcript.stats.prefill_seconds = start.elapsed().as_secs_f64();

    let (start, probed_before) = (Instant::now(), session.probe_time);
    loop {
        if let Some(reason) = stopped {
            return Ok(reason);
        }
        stopped = decoder.round(session, &mut |step| transcript.hear(step))?;
        transcript.stats.rounds += 1;
        transcript.stats.probe_seconds = (session.probe_time - probed_before).as_secs_f64();
        transcript.stats.decode_seconds = start.elapsed().as_secs_f64();
    }
}

impl Request {
    pub fn greedy(max_tokens: usize, drafting: Option<Drafting>) -> Self {
        Self {
            max_tokens,
            stop_texts: Vec::new(),
            sampler: Sampler::GREEDY,
            drafting,
            reuse_cache: false,
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            refuse!("a reply of 0 tokens was asked for. Allow at least 1.");
        }
        if !(0.0..=100.0).contains(&self.sampler.temperature) {
            refuse!("the temperature is {}. Use a number from 0 to 100.", self.sampler.temperature);
        }
        if self.stop_texts.len() > MOST_STOP_TEXTS {
            refuse!(
                "{} stop texts is over the limit of {MOST_STOP_TEXTS}. Use fewer.",
                self.stop_texts.len()
            );
        }
        if let Some(text) =
            self.stop_texts.iter().find(|text| !(1..=LONGEST_STOP_TEXT).contains(&text.len()))
        {
            refuse!(
                "a stop text has {} bytes. Each must have from 1 to {LONGEST_STOP_TEXT} (1 KiB).",
                text.len()
            );
        }
        Ok(())
    }
}
