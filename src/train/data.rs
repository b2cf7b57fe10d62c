//! Filling a store with chats: the user's, or the model's own.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use super::collect::Purpose;
use super::collect::{CONTEXT, Collector, Given};
use super::pack::Example;
use super::store::Store;
use crate::base::error::{Error, IoContext, Result};
use crate::base::watch::{Unit, Watch};
use crate::engine::{Engine, Parts};
use crate::text::Tokenizer;
use crate::text::prompts::Prompt;
use crate::weights::config::Config;

const STORE_FILE: &str = "harvest.bin";

/// A run cannot go on without a few replies, so its time limit waits for this many of each kind.
const FEWEST_REPLIES: usize = 1;

/// No tokenizer fits a text of more bytes than this into the context, so it is not tokenised.
const MOST_BYTES: usize = 64 * CONTEXT;

pub struct Data {
    chats: Chats,
    pub description: String,
}

enum Chats {
    SelfWritten,
    Given(Vec<Prompt>),
    Encoded(Vec<Example>),
}

pub struct Gathered {
    pub store: Store,
    /// Absent when the model wrote its own chats.
    pub coverage: Option<Coverage>,
}

/// What became of the user's chats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Coverage {
    pub given: usize,
    pub used: usize,
    /// Left out, because the prompt fills the context.
    pub too_long: usize,
    /// Used, with the reply cut off where the context ends.
    pub cut: usize,
    pub context: usize,
}

impl Coverage {
    pub fn warnings(&self) -> Vec<String> {
        let Self { given, used, too_long, cut, context } = *self;
        let unreached = given.saturating_sub(used + too_long);
        let warnings = [
            (
                too_long,
                format!(
                    "were left out as too long: a prompt must be under {context} tokens. Shorten them"
                ),
            ),
            (cut, format!("had their reply cut off, where the chat reached {context} tokens")),
            (
                unreached,
                "were left out, because the time or the tokens ran out. Allow more to use them"
                    .into(),
            ),
        ];
        let sentence = |(count, what)| format!("{count} of the {given} chats {what}.");
        warnings.into_iter().filter(|&(count, _)| count > 0).map(sentence).collect()
    }
}

pub struct Goal {
    /// Over all runs on this store.
    pub time: Duration,
    pub tokens: Option<usize>,
    pub purpose: Purpose,
    /// What the progress bar counts up to.
    pub whole_job: Duration,
}

impl Data {
    /// Without prompts, the model writes its own.
    pub fn new(prompts: Option<Vec<Prompt>>) -> Self {
        let Some(mut prompts) = prompts else {
            return Self { chats: Chats::SelfWritten, description: "self-written".into() };
        };
        // Files are often sorted by topic, and time may run out before the end.
        fastrand::Rng::with_seed(0).shuffle(&mut prompts);
        let mut hash = Sha256::new();
        prompts.iter().for_each(|prompt| hash.update(format!("{prompt:?}")));
        let description = format!("{} given chats ({:.8x})", prompts.len(), hash.finalize());
        Self { chats: Chats::Given(prompts), description }
    }

    pub fn from_examples(examples: Vec<Example>) -> Self {
        Self { chats: Chats::Encoded(examples), description: "held-out replies".into() }
    }

    /// Absent when the model writes as many as it is asked for.
    fn count(&self) -> Option<usize> {
        match &self.chats {
            Chats::SelfWritten => None,
            Chats::Given(prompts) => Some(prompts.len()),
            Chats::Encoded(examples) => Some(examples.len()),
        }
    }

    fn encode(&self, number: usize, tokenizer: &Tokenizer) -> Result<Option<Given>> {
        match &self.chats {
            Chats::SelfWritten => Ok(None),
            Chats::Given(prompts) => {
                prompts.get(number).map(|prompt| encode(prompt, tokenizer)).transpose()
            }
            Chats::Encoded(examples) => Ok(examples.get(number).map(|example| {
                let (prompt, reply) = example.tokens.split_at(example.prompt_length);
                Given { prompt: prompt.to_vec(), reply: reply.to_vec() }
            })),
        }
    }

    /// Opens the store in `folder`, and adds chats to it until the goal is met or they run out.
    pub fn gather(
        &self,
        engine: &mut Engine,
        exit_depths: &[usize],
        folder: &Path,
        goal: &Goal,
        watch: &Watch,
    ) -> Result<Gathered> {
        let fingerprint = engine.identity().fingerprint.clone();
        let Parts { model, tokenizer, plan, .. } = engine.parts();
        let depths = [exit_depths, &[model.layers()]].concat();
        std::fs::create_dir_all(folder).writing(folder)?;
        let identity = format!("{fingerprint} {depths:?} {}", self.description);
        let mut store = Store::open(
            &folder.join(STORE_FILE),
            &identity,
            depths.len() * model.config().hidden_size,
            model.config().vocab_size,
        )?;

        // A long run of prompts that do not fit must not keep Ctrl+C waiting.
        let given = |number| watch.check().and_then(|()| self.encode(number, tokenizer));
        let source = self.count().is_some().then_some(&given as &dyn Fn(usize) -> _);
        let mut collector =
            Collector::new(model, tokenizer, source, exit_depths, &store, plan, goal.purpose)?;
        let for_calibration = goal.purpose == Purpose::Calibration;
        let (start, earlier) = (Instant::now(), store.time_spent);
        let outcome = loop {
            let (spent, tokens) =
                (earlier + start.elapsed(), store.supervised_tokens(for_calibration));
            let usable = [true, for_calibration]
                .iter()
                .all(|&kind| store.split(kind).len() >= FEWEST_REPLIES);
            if usable && (spent >= goal.time || goal.tokens.is_some_and(|wanted| tokens >= wanted))
            {
                break Ok(());
            }
            let reported = match (goal.purpose, goal.tokens) {
                (Purpose::QuickHeads, Some(wanted)) => {
                    watch.report("Reading replies", tokens as u64, wanted as u64, Unit::Steps)
                }
                _ => {
                    let label = format!("Writing replies: {tokens} tokens");
                    watch.report(&label, spent.as_secs(), goal.whole_job.as_secs(), Unit::Seconds)
                }
            };
            match reported.and_then(|()| collector.step(&mut store, watch)) {
                Ok(true) => {}
                Ok(false) => break Ok(()),
                // A stored chat is never read further, and quick heads have too few to lose any part.
                Err(Error::Cancelled) if goal.purpose != Purpose::QuickHeads => {
                    break Err(Error::Cancelled);
                }
                Err(error) => return Err(error),
            }
        };
        let counted = collector.finish(&mut store)?;
        let coverage =
            self.count().map(|given| Coverage { given, used: store.records.len(), ..counted });
        outcome.map(|()| Gathered { store, coverage })
    }
}

/// The inner depths of the store in `folder`, if it has one that suits the model. Heads must stand
/// there for a run to go on from it.
pub fn recorded_depths(folder: &Path, config: &Config) -> Option<Vec<usize>> {
    let identity = Store::identity(&folder.join(STORE_FILE))?;
    let list = identity.get(identity.find('[')?..=identity.find(']')?)?;
    let mut depths: Vec<usize> = serde_json::from_str(list).ok()?;
    let is_rising = depths.first() > Some(&0) && depths.is_sorted_by(|a, b| a < b);
    (is_rising && depths.pop() == Some(config.layers.len())).then_some(depths)
}

/// A prompt that is far too long comes back empty, which the collector counts as not fitting.
fn encode(prompt: &Prompt, tokenizer: &Tokenizer) -> Result<Given> {
    if prompt.messages.iter().map(|message| message.content.len()).sum::<usize>() > MOST_BYTES {
        return Ok(Given { prompt: Vec::new(), reply: Vec::new() });
    }
    let mut reply = Vec::new();
    if let Some(text) = &prompt.reply {
        reply = tokenizer.encode(&text[..text.floor_char_boundary(MOST_BYTES)], false)?;
        reply.extend(tokenizer.end_tokens().first());
    }
    Ok(Given { prompt: tokenizer.encode_chat(&prompt.messages, false)?, reply })
}
