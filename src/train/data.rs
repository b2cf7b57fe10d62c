//! Filling a store with chats: the user's, or the model's own.

use std::path::Path;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::harvest::{Given, Harvest};
use super::store::Store;
use crate::base::error::{IoContext, Result};
use crate::base::watch::{Unit, Watch};
use crate::engine::{Engine, Parts};
use crate::text::prompts::Prompt;

/// A run cannot go on without a few replies, so its time limit waits for this many of each kind.
const FEWEST_REPLIES: usize = 1;

pub struct Data {
    /// Absent when the model writes its own.
    prompts: Option<Vec<Prompt>>,
    pub description: String,
}

pub struct Goal {
    /// Over all runs on this store.
    pub time: Duration,
    pub tokens: Option<usize>,
    pub for_calibration: bool,
    /// What the progress bar counts up to.
    pub whole_job: Duration,
}

impl Data {
    /// Without prompts, the model writes its own.
    pub fn new(prompts: Option<Vec<Prompt>>) -> Self {
        let Some(mut prompts) = prompts else {
            return Self { prompts: None, description: "self-written".into() };
        };
        // Files are often sorted by topic, and time may run out before the end.
        fastrand::Rng::with_seed(0).shuffle(&mut prompts);
        let mut hash = Sha256::new();
        prompts.iter().for_each(|prompt| hash.update(format!("{prompt:?}")));
        let description = format!("{} given chats ({:.8x})", prompts.len(), hash.finalize());
        Self { prompts: Some(prompts), description }
    }

    /// Opens the store in `folder`, and adds chats to it until the goal is met or they run out.
    pub fn gather(
        &self,
        engine: &mut Engine,
        exit_depths: &[usize],
        folder: &Path,
        goal: &Goal,
        watch: &Watch,
    ) -> Result<Store> {
        let fingerprint = engine.identity().fingerprint.clone();
        let Parts { model, tokenizer, plan, .. } = engine.parts();
        let depths = [exit_depths, &[model.config().layers]].concat();
        std::fs::create_dir_all(folder).writing(folder)?;
        let identity = format!("{fingerprint} {depths:?} {}", self.description);
        let mut store = Store::open(
            &folder.join("harvest.bin"),
            &identity,
            depths.len() * model.config().hidden_size,
        )?;

        let given = |number: usize| {
            let Some(prompt) = self.prompts.as_ref().and_then(|prompts| prompts.get(number)) else {
                return Ok(None);
            };
            let mut reply = Vec::new();
            if let Some(text) = &prompt.reply {
                reply = tokenizer.encode(text, false)?;
                reply.extend(tokenizer.end_tokens().first());
            }
            Ok(Some(Given { prompt: tokenizer.encode_chat(&prompt.messages, false)?, reply }))
        };
        let source = self.prompts.is_some().then_some(&given as &dyn Fn(usize) -> _);
        let mut harvest = Harvest::new(model, tokenizer, source, exit_depths, &store, plan)?;
        if goal.for_calibration {
            harvest.for_calibration();
        }
        let (start, earlier) = (Instant::now(), store.time_spent);
        let outcome = loop {
            let (spent, tokens) =
                (earlier + start.elapsed(), store.supervised_tokens(goal.for_calibration));
            let usable = [true, goal.for_calibration]
                .iter()
                .all(|&kind| store.split(kind).len() >= FEWEST_REPLIES);
            if usable && (spent >= goal.time || goal.tokens.is_some_and(|wanted| tokens >= wanted))
            {
                break Ok(());
            }
            let label = format!("Writing replies: {tokens} tokens");
            let reported =
                watch.report(&label, spent.as_secs(), goal.whole_job.as_secs(), Unit::Seconds);
            if reported.is_err() || !harvest.step(&mut store)? {
                break reported;
            }
        };
        harvest.finish(&mut store)?;

        outcome.map(|()| store)
    }
}
