//! One step of a batch.
//!
//! A reply that is alone gets the whole round of `decode::round`. In company a step has three parts. It
//! **plans** its rows: each reply drafts at depth 0 only, and prompts get the rows that are left. It
//! **runs** them through the layers together. It **commits** what the full model confirms. A row's result
//! never depends on its neighbours, so neither does a reply.

use std::ops::Range;
use std::time::Instant;

use super::costs::SharedStep;
use super::draw::{Drawn, FinishedRows, draw, score_prompt};
use super::scheduler::share_prompt_rows;
use super::sequence::{Phase, Sequence};
use super::session::Runner;
use crate::base::error::Result;
use crate::decode::Exit;
use crate::device::{MAX_ROWS, Place};
use crate::model::{Wanted, WantedRows};

struct Step<'s, 'a> {
    members: Vec<Member<'s, 'a>>,
    shared: SharedStep,
}

/// What one reply has in a step.
struct Member<'s, 'a> {
    sequence: &'s mut Sequence<'a>,
    rows: Range<usize>,
    drafts: Vec<Exit>,
    /// Where its rows start in its prompt, if it is still reading that.
    prompt_start: Option<usize>,
}

pub fn shared(runner: &mut Runner, running: &mut [Sequence]) -> Result<()> {
    let mut step = Step::plan(runner, running)?;
    let drawn = step.run(runner)?;
    step.commit(runner, drawn)
}

impl<'s, 'a> Step<'s, 'a> {
    fn plan(runner: &mut Runner, running: &'s mut [Sequence<'a>]) -> Result<Self> {
        let (decoding, reading): (Vec<_>, Vec<_>) =
            running.iter_mut().partition(|sequence| sequence.is_decoding());
        let unread: Vec<usize> = reading.iter().map(|sequence| sequence.unread()).collect();
        // Only so many rows can have logits at once.
        let needs_logits = reading.iter().any(|sequence| sequence.slot.scores_prompt());
        let rows_alone = if needs_logits { MAX_ROWS } else { runner.model.prefill_rows() };
        let shares = share_prompt_rows(&unread, decoding.len(), rows_alone);
        let shared = SharedStep {
            sequences: decoding.len(),
            rows: decoding.len() + shares.iter().sum::<usize>(),
        };

        let mut step = Self { members: Vec::new(), shared };
        for sequence in decoding {
            let Sequence { slot, decoder, transcript, .. } = &mut *sequence;
            let (first, room) = (step.rows(), MAX_ROWS - step.shared.rows);
            let mut session = runner.session(slot, first, step.shared);
            let drafts =
                decoder.draft(&mut session, 0, room, &mut |step| transcript.record(step))?;
            step.shared.rows += drafts.len();
            step.members.push(Member {
                sequence,
                rows: first..first + drafts.len() + 1,
                drafts,
                prompt_start: None,
            });
        }
        for (sequence, share) in reading.into_iter().zip(shares).filter(|(_, share)| *share > 0) {
            sequence.report_prefill();
            let (first, prompt) = (step.rows(), &sequence.decoder.tokens);
            let position = prompt.len() - sequence.unread();
            let place = Place { sequence: sequence.slot.sequence, position };
            runner.model.start_rows(first, &prompt[position..][..share], place)?;
            let rows = first..first + share;
            step.members.push(Member {
                sequence,
                rows,
                drafts: Vec::new(),
                prompt_start: Some(position),
            });
        }
        Ok(step)
    }

    fn rows(&self) -> usize {
        self.members.last().map_or(0, |member| member.rows.end)
    }

    /// Of a prompt that is alone, most rows are needed only for the mixers' states.
    fn wanted_rows(&self) -> WantedRows {
        let [Member { sequence, rows, prompt_start: Some(_), .. }] = &self.members[..] else {
            return WantedRows::All;
        };
        if sequence.slot.scores_prompt() || sequence.slot.taps.of_whole_prompt {
            WantedRows::All
        } else if rows.len() == sequence.unread() {
            WantedRows::Last
        } else {
            WantedRows::None
        }
    }

    /// Returns the full model's tokens for each member that is left, which are those past their prompts.
    fn run(&mut self, runner: &mut Runner) -> Result<Vec<Result<Drawn>>> {
        let taps = runner.taps(self.members.iter().map(|member| &member.sequence.slot));
        let (rows, start) = (0..self.rows(), Instant::now());
        // A prompt's rows need no logits, so their time says little about a draft's.
        let is_timed = self.members.iter().all(|member| member.prompt_start.is_none());
        if is_timed {
            (0..runner.model.layers())
                .try_for_each(|layer| runner.run_layer(layer, rows.clone(), &taps))?;
        } else {
            runner.model.forward(
                rows,
                Wanted { rows: self.wanted_rows(), taps: &taps },
                runner.watch,
            )?;
        }
        self.members.iter_mut().try_for_each(|member| member.count_prompt_rows(runner))?;
        self.members.retain(|member| member.sequence.unread() == 0);
        let mut finished: Vec<FinishedRows> =
            self.members.iter_mut().map(Member::finished_rows).collect();
        let drawn = draw(runner, &mut finished)?;
        if is_timed {
            runner.costs.end_step(start.elapsed().as_secs_f32());
        }
        Ok(drawn)
    }

    fn commit(self, runner: &mut Runner, drawn: Vec<Result<Drawn>>) -> Result<()> {
        for (Member { sequence, rows, drafts, .. }, drawn) in self.members.into_iter().zip(drawn) {
            let Sequence { slot, decoder, transcript, .. } = &mut *sequence;
            let mut session = runner.session(slot, rows.start, self.shared);
            let listener = &mut |step| transcript.record(step);
            let outcome =
                drawn.and_then(|drawn| decoder.commit(&mut session, &drafts, &drawn, listener));
            sequence.end_step(outcome)?;
        }
        Ok(())
    }
}

impl Member<'_, '_> {
    /// Of a prompt, only the last row decides a token, so that is all that stays in `rows`.
    fn count_prompt_rows(&mut self, runner: &mut Runner) -> Result<()> {
        let Self { sequence, rows, prompt_start: Some(position), .. } = self else { return Ok(()) };
        let next = &sequence.decoder.tokens[*position + 1..];
        let next = &next[..rows.len().min(next.len())];
        score_prompt(&mut runner.model, &mut sequence.slot, rows.start, next)?;
        sequence.phase = Phase::Prefill { unread: sequence.unread() - rows.len() };
        if !next.is_empty() {
            runner.show(&sequence.slot, rows.start..rows.start + next.len(), true)?;
        }
        rows.start = rows.end - 1;
        Ok(())
    }

    fn finished_rows(&mut self) -> FinishedRows<'_> {
        let Sequence { slot, decoder, .. } = &mut *self.sequence;
        FinishedRows { slot, rows: self.rows.clone(), position: decoder.tokens.len() }
    }
}

/// A whole round for a reply that has the model to itself, whose time therefore tells its speedup.
pub fn lone_round(runner: &mut Runner, sequence: &mut Sequence) -> Result<()> {
    let Sequence { slot, decoder, transcript, .. } = sequence;
    let start = Instant::now();
    let probed_before = slot.probe_time();
    let drawn_before = decoder.policy.drawn();
    let mut session = runner.session(slot, 0, SharedStep::ALONE);
    let outcome = decoder.round(&mut session, &mut |step| transcript.record(step));
    if outcome.is_ok() {
        let time = start.elapsed();
        let in_model = time.saturating_sub(slot.probe_time() - probed_before);
        let plain_step = runner.costs.end_step(in_model.as_secs_f32());
        transcript
            .count_round(decoder.policy.drawn() - drawn_before, time.as_secs_f32() / plain_step);
    }
    sequence.end_step(outcome)
}
