//! Answering a turn of a chat, with the engine itself or through the running server.

use std::sync::{Arc, mpsc};

use super::prompt::encode;
use super::{Reporter, Update};
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::bench::compare::Side;
use crate::bench::recording::Stopwatch;
use crate::decode::StopReason;
use crate::draft::calibration::Calibration;
use crate::engine::Engine;
use crate::engine::encoder::Encoder;
use crate::engine::prompt_cache::{CacheUse, PromptCache};
use crate::engine::queue::{RequestSender, Submission};
use crate::engine::reply::{Event, Reply};
use crate::engine::request::{Accuracy, Request};
use crate::gui::reply::{Answer, Author, Pane, ReplyUpdate, Run, Turn};
use crate::sample::SamplingOptions;
use crate::text::thinking::Thinking;

/// Dropping turns frees this much of the context. Each drop means reading the rest again, so it
/// should not be needed at every turn.
const ROOM_AFTER_DROP: f32 = 0.4;

pub struct Question {
    /// The last is the one to answer, and any answer that it has is ignored.
    pub turns: Vec<Arc<Turn>>,
    /// The reply's set-up, and what it already holds if it is to be continued.
    pub start: Answer,
    pub may_drop_turns: bool,
    /// The worker adds the sampler, which can depend on the model.
    pub request: Request,
    pub sampling: SamplingOptions,
    /// The runs to make, in order.
    pub panes: Vec<Pane>,
    /// A run to repeat, in place of one that is made from the turns.
    pub repeat: Option<Arc<Run>>,
    /// Its time is that of the asking.
    pub cache: CacheUse,
    /// A reply to an earlier turn leaves the model with only a part of the chat, which is not kept.
    pub is_last_turn: bool,
}

/// Whatever can run a prompt.
pub trait Replier {
    fn encoder(&self) -> Encoder;
    fn author(&self) -> Author;
    fn calibration(&self) -> &Calibration;

    /// Has the model hold what it read of the chat before. The server shares no cache with the window.
    fn recall(&mut self, _chat: CacheUse, _prompt: &[u32]) {}

    fn run(
        &mut self,
        run: &Run,
        watch: &Watch,
        on_event: Box<dyn FnMut(Event) + Send>,
    ) -> Result<Reply>;
}

/// The loaded model while the server has it.
#[derive(Clone)]
pub struct ServedModel {
    pub queue: RequestSender,
    pub encoder: Encoder,
    pub info: super::ModelInfo,
}

/// The loaded model while the window has it to itself.
pub struct OwnModel<'a> {
    pub engine: &'a mut Engine,
    pub cache: &'a PromptCache,
}

impl Replier for OwnModel<'_> {
    fn encoder(&self) -> Encoder {
        self.engine.encoder()
    }

    fn author(&self) -> Author {
        super::loading::author_of(self.engine)
    }

    fn calibration(&self) -> &Calibration {
        self.engine.heads().calibration()
    }

    fn recall(&mut self, usage: CacheUse, prompt: &[u32]) {
        self.cache.recall(self.engine, usage.chat, prompt);
    }

    fn run(
        &mut self,
        run: &Run,
        watch: &Watch,
        mut on_event: Box<dyn FnMut(Event) + Send>,
    ) -> Result<Reply> {
        self.engine.generate(&run.prompt, &run.request, watch, &mut on_event)
    }
}

impl Replier for ServedModel {
    fn encoder(&self) -> Encoder {
        self.encoder.clone()
    }

    fn author(&self) -> Author {
        self.info.author.clone()
    }

    fn calibration(&self) -> &Calibration {
        &self.info.calibration
    }

    fn run(
        &mut self,
        run: &Run,
        watch: &Watch,
        on_event: Box<dyn FnMut(Event) + Send>,
    ) -> Result<Reply> {
        let (Run { prompt, request }, (sender, ending)) = (run.clone(), mpsc::channel());
        request.check()?;
        let on_end = Box::new(move |outcome| drop(sender.send(outcome)));
        self.queue.submit(Submission { prompt, request, watch: watch.clone(), on_event, on_end });
        ending.recv().unwrap_or(Err(Error::Cancelled))
    }
}

/// The first turn from which the chat leaves room, or else the last turn.
fn first_turn_that_fits(encoder: &Encoder, turns: &[Arc<Turn>], answer: &Answer) -> usize {
    let most = (1.0 - ROOM_AFTER_DROP) * encoder.context() as f32;
    let candidates: Vec<usize> = (answer.setup.first_turn..turns.len() - 1).collect();
    let mut trial = answer.clone();
    let too_long = candidates.partition_point(|&first| {
        trial.setup.first_turn = first;
        let length =
            encode(encoder, turns, &trial).map_or(usize::MAX, |prompt| prompt.tokens.len());
        length.saturating_add(answer.tokens.len()) as f32 > most
    });
    answer.setup.first_turn + too_long
}

/// Completes `answer`'s set-up, and returns the run that goes on from it.
fn prepare(model: &dyn Replier, question: &Question, answer: &mut Answer) -> Result<Run> {
    let encoder = model.encoder();
    if question.may_drop_turns {
        answer.setup.first_turn = first_turn_that_fits(&encoder, &question.turns, answer);
    }
    let prompt = encode(&encoder, &question.turns, answer)?;
    let sampler = encoder.sampler(question.sampling, prompt.thinking);
    answer.setup.prompt_opened_thinking = prompt.thinking == Thinking::Begun;
    let drafting = question.request.drafting;
    answer.author = model.author();
    answer.setup.prompt_tokens = prompt.tokens.len();
    answer.setup.seed = (!sampler.is_greedy()).then_some(sampler.seed);
    answer.setup.drafts = drafting.is_some();
    let level = match drafting.map(|drafting| drafting.accuracy) {
        Some(Accuracy::Level(accuracy)) => model.calibration().nearest(accuracy),
        _ => None,
    };
    answer.setup.accuracy = level.map(|level| level.accuracy);
    answer.setup.thresholds = level.map(|level| level.thresholds.clone());
    let ids: Vec<u32> = answer.tokens.iter().map(|token| token.id).collect();
    let prompt = encoder.extend(prompt, "", &ids)?;
    let mut request = Request { sampler, ..question.request.clone() };
    request.rules.continued = ids.len();
    Ok(Run { prompt, request })
}

pub fn answer(model: &mut dyn Replier, question: &Question, reporter: &Reporter) -> Result<()> {
    let mut answer = question.start.clone();
    let drafted = match &question.repeat {
        Some(run) => Arc::clone(run),
        None => Arc::new(prepare(model, question, &mut answer)?),
    };
    model.recall(question.cache, &drafted.prompt.tokens);
    let waited = question.cache.since.elapsed().as_secs_f64();
    let tell = |update| reporter.send(Update::Reply(update));
    for &pane in &question.panes {
        let mut run = Arc::clone(&drafted);
        if pane == Pane::Full {
            Arc::make_mut(&mut run).request = Side::Full.of(&drafted.request);
            answer.setup.drafts = false;
        }
        tell(ReplyUpdate::Started {
            pane,
            answer: Box::new(answer.clone()),
            run: Arc::clone(&run),
        });
        let (own, mut stopwatch) = (reporter.clone(), Stopwatch::default());
        let on_event = move |event| {
            own.send(Update::Reply(ReplyUpdate::Event {
                pane,
                seconds: stopwatch.seconds(),
                event,
            }));
        };
        let mut reply = model.run(&run, &reporter.watch, Box::new(on_event))?;
        reply.stats.first_token_seconds =
            reply.stats.first_token_seconds.map(|seconds| waited + seconds);
        tell(ReplyUpdate::Finished(pane, Box::new(reply.clone())));
        if reply.stop_reason == StopReason::Cancelled {
            return Err(Error::Cancelled);
        }
    }
    Ok(())
}
