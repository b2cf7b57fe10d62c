//! The heads that models' makers publish. Each reads hidden states of the verified tokens alone, so it
//! stands at depth 0, and each draft of a round comes from its own earlier ones.

mod assistant;
mod block;
mod context;
mod eagle;
mod mtp;
mod parts;
mod readout;
#[cfg(test)]
pub mod tests;

use self::assistant::Assistant;
use self::block::Block;
use self::context::{Context, Verified};
use self::eagle::Eagle;
use self::mtp::Mtp;
use self::parts::Loading;
pub use self::parts::memory;
use super::heads::HeadNetworks;
use super::{KeptRows, ProbeInput, Scores, Taps};
use crate::base::error::Result;
use crate::base::math::rms_norm;
use crate::device::{CacheSize, MAX_ROWS, Place};
use crate::model::{Model, Stack};
use crate::weights::makers::{MakersCheckpoint, MakersFormat};
use crate::weights::precision::Precision;

/// Verified positions wait until the heads are asked, or until there are more than this many. So paused
/// heads read their weights once in as many tokens.
const MOST_WAITING: usize = 32;
/// A block is cut to the most drafts that the gate asked for in this many rounds, and never to fewer than
/// [`FEWEST_DRAFTS`]. The gate stops asking where rows stop paying on this machine.
const RECENT_ROUNDS: usize = 6;
const FEWEST_DRAFTS: usize = 3;
/// Past a sequence's end, for a block's rows.
const SPARE_POSITIONS: usize = 64;

trait Network: Send + Sync {
    fn stack(&mut self) -> &mut Stack;

    /// Adds verified positions to its cache, and starts a round after them that may want this many drafts.
    /// Returns the states of the first drafts, which are none if none are wanted.
    fn read(&mut self, model: &Model, verified: &Verified, drafts: usize) -> Result<Vec<State>>;

    /// The state that follows a draft. Absent if the round has no more.
    fn extend(&mut self, model: &Model, draft: Draft) -> Result<Option<State>>;

    /// `seen` ends with the token before the one that `state` guesses.
    fn score(&mut self, state: &State, seen: &ProbeInput) -> Result<Scores<'static>>;
}

/// What one draft is chosen from.
struct State {
    /// After the heads' final norm.
    output: Vec<f32>,
    /// What their next step takes in place of the model's states.
    carried: Vec<f32>,
}

struct Draft<'a> {
    token: u32,
    /// That it was chosen from.
    state: &'a State,
    /// In the heads' cache.
    place: Place,
    /// How many of the model's positions are verified.
    verified: usize,
}

pub struct MakersHeads {
    network: Box<dyn Network>,
    taps: Vec<usize>,
    /// Without one they read only the last verified position.
    has_cache: bool,
    probe_bytes: u64,
    model_size: Option<CacheSize>,
    sequences: Vec<Sequence>,
}

#[derive(Default)]
struct Sequence {
    context: Context,
    /// The verified length at which the latest round started.
    round: Option<usize>,
    /// One for each of its drafts.
    states: Vec<State>,
    /// How many drafts each recent round asked for, the latest first.
    asked: [usize; RECENT_ROUNDS],
}

impl MakersHeads {
    pub fn load(files: &MakersCheckpoint, model: &Model, precision: Precision) -> Result<Self> {
        let mut loading = Loading::new(files, model, precision);
        let network: Box<dyn Network> = match files.format {
            MakersFormat::Mtp => Box::new(Mtp::load(&mut loading)?),
            MakersFormat::Eagle3 => Box::new(Eagle::load(&mut loading)?),
            MakersFormat::DFlash | MakersFormat::DSpark => Box::new(Block::load(&mut loading)?),
            MakersFormat::Assistant => Box::new(Assistant::load(&mut loading)?),
        };
        loading.refuse_unused_tensors()?;
        Ok(Self {
            network,
            taps: files.spec.taps.clone(),
            has_cache: files.format != MakersFormat::Assistant,
            probe_bytes: parts::probe_bytes(files, precision),
            model_size: None,
            sequences: Vec::new(),
        })
    }

    /// The model's cache is emptied whenever its size changes, and theirs follows it.
    fn follow_size(&mut self, size: CacheSize) -> Result<()> {
        if self.model_size != Some(size) {
            let positions = size.positions + SPARE_POSITIONS;
            self.model_size = None;
            self.network.stack().resize(CacheSize { positions, ..size })?;
            self.sequences = (0..size.sequences).map(|_| Sequence::default()).collect();
            self.model_size = Some(size);
        }
        Ok(())
    }

    /// A row's states at the taps, end to end.
    fn tapped(&self, model: &Model, row: usize) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        for &depth in &self.taps {
            if depth == 0 {
                states.extend(model.embedding(model.token_of(row)));
            } else if depth < model.layers() {
                states.extend_from_slice(&model.state_at(depth, row)?);
            } else {
                let mut last = model.state(row)?.into_owned();
                rms_norm(&mut last, model.output_head().0, model.config().norm_eps);
                states.extend(last);
            }
        }
        Ok(states)
    }
}

impl HeadNetworks for MakersHeads {
    fn layers_read(&self) -> &[usize] {
        &self.taps
    }

    fn taps(&self, model: &Model) -> Option<Taps> {
        let inner = self.taps.iter().copied().filter(|depth| (1..model.layers()).contains(depth));
        let last_of_prompt = model.config().layers_with_state();
        let reads_past_it = self.taps.iter().any(|&depth| depth >= last_of_prompt);
        Some(Taps { depths: inner.collect(), of_whole_prompt: self.has_cache && reads_past_it })
    }

    fn known_length(&self, text: &[u32]) -> usize {
        match self.sequences.first() {
            _ if !self.has_cache => text.len(),
            Some(sequence) => sequence.context.known_length(text),
            None => 0,
        }
    }

    fn observe(&mut self, kept: &KeptRows) -> Result<()> {
        let KeptRows { model, sequence, .. } = *kept;
        if kept.is_mid_prompt && !self.has_cache {
            return Ok(());
        }
        self.follow_size(model.cache_size())?;
        let before = &model.cached(sequence)[..model.position_of(kept.rows.start)];
        if !self.sequences[sequence].context.holds_just(before) {
            let mut context = std::mem::take(&mut self.sequences[sequence].context);
            context.go_back_to(before);
            self.sequences[sequence] = Sequence { context, ..Sequence::default() };
        }
        for row in kept.rows.clone() {
            let states = self.tapped(model, row)?;
            self.sequences[sequence].context.push(model.token_of(row), states);
        }
        // The last position always waits, since a round starts from it and from the token after it.
        let context = &mut self.sequences[sequence].context;
        while context.waiting() > MOST_WAITING {
            let count = MAX_ROWS.min(context.waiting() - 1);
            let verified = context.take(sequence, count, model.cached(sequence));
            self.network.read(model, &verified, 0)?;
        }
        Ok(())
    }

    fn score(&mut self, _: usize, seen: &ProbeInput) -> Result<Option<Scores<'_>>> {
        let ProbeInput { model, context: text, drafts, .. } = *seen;
        let Some(own) = self.sequences.get_mut(seen.sequence) else { return Ok(None) };
        let verified = text.len() - 1 - drafts;
        if own.round != Some(verified) {
            let Some(count) = own.context.waiting_before(verified) else { return Ok(None) };
            let usual = own.asked.into_iter().fold(FEWEST_DRAFTS, usize::max);
            let wanted = if seen.may_shortlist { usual } else { MAX_ROWS };
            let positions = own.context.take(seen.sequence, count, text);
            own.states = self.network.read(model, &positions, wanted)?;
            own.round = Some(verified);
            own.asked.rotate_right(1);
            own.asked[0] = 0;
        }
        own.asked[0] = own.asked[0].max(drafts + 1);
        // Another drafter may have made the drafts before this one.
        while let Some(state) = own.states.last().filter(|_| own.states.len() <= drafts) {
            let position = verified + own.states.len();
            let place = own.context.place(seen.sequence, position - 1);
            let draft = Draft { token: text[position], state, place, verified };
            let Some(next) = self.network.extend(model, draft)? else { break };
            own.states.push(next);
        }
        own.states.get(drafts).map(|state| self.network.score(state, seen)).transpose()
    }

    fn probe_bytes(&self, _: usize) -> u64 {
        self.probe_bytes
    }
}
