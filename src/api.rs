//! The library's public face. It has types of its own, so that the rest is free to change.

use std::fmt;
use std::ops::ControlFlow;

use crate::base::watch::Watch;
use crate::bench::compare::{Case, Comparer};
use crate::decode;
use crate::engine::encoder::Framing;
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::engine::{Engine, reply};
use crate::hub::Hub;
use crate::load::LoadOptions;
use crate::sample::SamplingOptions;
use crate::text::prompts::Prompt;
use crate::train::quick;

/// A model with its heads, on the best device that this machine has.
pub struct Model(Engine);

/// What went wrong. Its message names the cause and the remedy.
#[derive(Debug)]
pub struct Error(crate::base::error::Error);

/// How to reply. Start from [`Settings::default`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The longest reply. By default, a reply runs to its end.
    pub max_tokens: usize,
    /// A system prompt, in place of the model's own.
    pub system: Option<String>,
    /// The default, 0, is greedy. A model that always thinks then gets its makers' sampling.
    pub temperature: f32,
    /// The same seed gives the same reply, with early exit or without.
    pub seed: u64,
    /// It changes the speed, and never the reply.
    pub early_exit: EarlyExit,
}

/// When tokens are drafted.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum EarlyExit {
    /// Never: the full model alone.
    Off,
    /// Whenever that is expected to save time. This is the default.
    Auto,
    /// Only where a head is right at least this often. A model without heads first gets quick ones,
    /// which takes minutes, once. [`Model::make_quick_heads`] does that with a progress report.
    Accuracy(f32),
}

/// What happens to a reply, in order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A guess at a coming token, after any that are still pending.
    Drafted(Token),
    /// The oldest pending draft was right.
    Accepted,
    /// The oldest pending draft was wrong, so all of them are dropped.
    Rejected,
    /// The reply's next token. The texts of these join to the reply.
    Committed(Token),
}

/// A token, and where it left the model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the model's vocabulary.
    pub id: u32,
    /// Empty if it ends inside a character: the token that completes one carries all of it.
    pub text: String,
    /// What chose it.
    pub source: Source,
    /// The layers that had run by then.
    pub depth: usize,
}

/// What chose a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A head, counted from 0.
    Head(usize),
    /// A match earlier in the text.
    Lookup,
    /// The full model.
    Full,
    /// A small model that runs beside the full one.
    DraftModel,
}

/// A finished reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// All of it.
    pub text: String,
    /// The text without any thinking.
    pub answer: String,
    /// Tokens after the first, over the time that they took.
    pub tokens_per_second: f64,
}

/// Early exit against the full model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether every reply was the same both ways. Anything else is a bug.
    pub identical: bool,
    /// The ratio of the decode rates. Absent if no reply got past its first token.
    pub speedup: Option<f64>,
}

impl Model {
    /// Loads a catalogue name, a Hub id, `HUB_ID:Q4_K_M`, a folder or a GGUF file, downloading it
    /// if need be, with the heads that are known for it.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_with_draft_model(name, "auto")
    }

    /// As [`Model::load`], with a choice of draft model: `"none"`, any name that `load` takes, or
    /// `"auto"`, which is what `load` uses. That is SmolLM2-135M-Instruct wherever it can pay. It is
    /// downloaded with a model from the Hub, and used for a local one only if it is already here.
    pub fn load_with_draft_model(name: &str, draft_model: &str) -> Result<Self, Error> {
        let draft_model = Some(draft_model.to_owned());
        let options = LoadOptions { model: name.to_owned(), draft_model, ..LoadOptions::default() };
        Engine::load(&options, &Hub::from_env(), &Watch::default()).map(Self).map_err(Error)
    }

    /// What the user should know about how the model was loaded, such as why it has no draft model.
    pub fn notes(&self) -> Vec<String> {
        self.0.notes()
    }

    /// Gives a model that has no exit heads quick ones, and stores them. They show early exit at
    /// work, and do not make replies faster. `on_progress` gets the share that is done. If it breaks,
    /// this returns an error, and a later call goes on from there.
    pub fn make_quick_heads(
        &mut self,
        on_progress: impl Fn(f32) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let watch =
            Watch::until(move |step| on_progress(step.done as f32 / step.total.max(1) as f32));
        quick::make(&mut self.0, &watch).map_err(Error)
    }

    /// Answers a prompt, telling `on_event` of each step. If that breaks, the reply so far is returned.
    pub fn generate(
        &mut self,
        prompt: &str,
        settings: &Settings,
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let (case, watch) = (self.prepare(&[prompt], settings)?.remove(0), Watch::default());
        let request = settings.request(&self.0);
        let reply = self.0.generate(&case.prompt, &request, &watch, &mut |event| {
            if !watch.is_cancelled() && Event::of(event).is_some_and(|own| on_event(own).is_break())
            {
                watch.cancel();
            }
        });
        reply
            .map(|reply| Reply {
                text: reply.text,
                answer: reply.answer,
                tokens_per_second: reply.stats.tokens_per_second,
            })
            .map_err(Error)
    }

    /// Times each prompt with early exit and without, taking turns to go first.
    pub fn compare(&mut self, prompts: &[&str], settings: &Settings) -> Result<Comparison, Error> {
        let cases = self.prepare(prompts, settings)?;
        let request = settings.request(&self.0);
        let result = Comparer { engine: &mut self.0, request: &request, watch: &Watch::default() }
            .compare(&cases, 1, None);
        result
            .map(|result| Comparison { identical: result.identical, speedup: result.speedup })
            .map_err(Error)
    }

    /// The prompts come first, so that a bad one fails before any heads are made.
    fn prepare(&mut self, prompts: &[&str], settings: &Settings) -> Result<Vec<Case>, Error> {
        let prompts = prompts.iter().map(|text| Prompt::from_text(text)).collect();
        let cases = Case::encode_all(
            prompts,
            None,
            (settings.system.as_deref(), Framing::Chat { thinking: false }),
            &self.0,
        )
        .map_err(Error)?;
        if matches!(settings.early_exit, EarlyExit::Accuracy(_)) {
            quick::make_or_go_without(&mut self.0, &Watch::default()).map_err(Error)?;
        }
        Ok(cases)
    }
}

impl Default for Settings {
    fn default() -> Self {
        let early_exit = EarlyExit::Auto;
        Self { max_tokens: usize::MAX, system: None, temperature: 0.0, seed: 0, early_exit }
    }
}

impl Settings {
    fn request(&self, engine: &Engine) -> Request {
        let accuracy = match self.early_exit {
            EarlyExit::Off => None,
            EarlyExit::Auto => Some(Accuracy::Auto),
            EarlyExit::Accuracy(level) => Some(Accuracy::Level(level)),
        };
        let mut request = Request::greedy(
            self.max_tokens,
            accuracy.map(|accuracy| Drafting { accuracy, ..Drafting::AUTO }),
        );
        let temperature = Some(self.temperature).filter(|&temperature| temperature != 0.0);
        let sampling =
            SamplingOptions { temperature, seed: Some(self.seed), ..SamplingOptions::default() };
        let encoder = engine.encoder();
        let thinking =
            encoder.thinking_under(self.system.as_deref(), Framing::Chat { thinking: false });
        request.sampler = encoder.sampler(sampling, thinking);
        request
    }
}

impl Event {
    fn of(event: reply::Event) -> Option<Self> {
        let token = |reply::Token { id, text, source, depth, .. }| {
            let source = match source {
                decode::Source::Head(head) => Source::Head(head),
                // `Settings` can ask for neither a grammar nor a prediction.
                decode::Source::Lookup | decode::Source::Grammar | decode::Source::Prediction => {
                    Source::Lookup
                }
                decode::Source::DraftModel => Source::DraftModel,
                decode::Source::Full => Source::Full,
            };
            Token { id, text, source, depth }
        };
        Some(match event {
            reply::Event::Drafted(draft) => Self::Drafted(token(draft)),
            reply::Event::Accepted => Self::Accepted,
            reply::Event::Rejected => Self::Rejected,
            reply::Event::Committed(own) => Self::Committed(token(own)),
            reply::Event::Timed { .. } => return None,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Model").field(&self.0.identity().name).finish()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Error {}
