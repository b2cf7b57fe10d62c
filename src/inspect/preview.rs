//! Where each token of a finished reply would have left the model, at any accuracy level.

use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::decode::policy::UNGATED_DRAFTS;
use crate::decode::{Costs, Source};
use crate::draft::walk::{Position, Readings, Walk};
use crate::draft::{Drafter, KeptRows};
use crate::engine::{Engine, Parts};
use crate::model::Chunk;
use crate::sample::Sampler;

/// What the heads make of a reply. It is read once, and then serves every level.
pub struct Preview {
    pub tokens: Vec<u32>,
    /// For each token but the first, which comes with the prompt.
    readings: Vec<Readings>,
    depths: Vec<usize>,
    costs: Costs,
}

/// How the reply would have gone, had the heads alone followed one level's thresholds.
#[derive(Clone, Debug, PartialEq)]
pub struct Exits {
    /// For each token.
    pub sources: Vec<Source>,
    pub kept: usize,
    pub rejected: usize,
    /// Over the full model. Absent for a reply of one token.
    pub speedup: Option<f64>,
}

impl Preview {
    /// Runs the reply through the model again.
    pub fn read(
        engine: &mut Engine,
        prompt: &[u32],
        reply: &[u32],
        sampler: Sampler,
        watch: &Watch,
    ) -> Result<Self> {
        let costs = engine.costs_of_heads();
        let Parts { model, heads, .. } = engine.parts();
        let (text, depths) = ([prompt, reply].concat(), heads.inner_depths());
        let taps = [&depths[..], &heads.taps(model).depths].concat();
        let first = prompt.len() - 1;
        let positions = first.min(heads.known_length(&text))..text.len() - 1;
        let mut walk: Option<Walk> = None;
        let mut readings = Vec::new();
        model.read(&text[..positions.end], positions.start, &taps, watch, |model, chunk| {
            let Chunk { positions: own, depth } = chunk;
            let done = own.start - positions.start + own.len() * depth / model.layers();
            watch.report("Reading the reply", done as u64, positions.len() as u64, Unit::Steps)?;
            if depth < model.layers() {
                return Ok(());
            }
            for (row, position) in own.enumerate() {
                let (states, next) = (model.states(row, &depths)?, text[position + 1]);
                match &mut walk {
                    None => walk = (position == first).then(|| Walk::new(states, sampler)),
                    Some(walk) => {
                        let at =
                            Position { context: &text[..=position], states, next, chosen: next };
                        readings.push(walk.read(heads, model, at)?);
                    }
                }
                // The walk itself tells other heads where each round starts.
                if !heads.layers_read().is_empty() {
                    let rows = row..row + 1;
                    heads.observe(&KeptRows { model, sequence: 0, rows, is_mid_prompt: false })?;
                }
            }
            Ok(())
        })?;
        Ok(Self { tokens: reply.to_vec(), readings, depths: heads.depths().to_vec(), costs })
    }

    /// Plays the rounds out, and prices them as the gate would.
    pub fn at(&self, thresholds: &[Option<f32>]) -> Exits {
        let mut exits = Exits { sources: vec![Source::Full], kept: 0, rejected: 0, speedup: None };
        let (mut rounds, mut asked_rows, mut cost_of_asking) = (0, 0, 0.0);
        // For each wrong draft, how many more its round had room for.
        let mut room_after_wrong = Vec::new();
        let mut row = 0;
        for readings in &self.readings {
            rounds += usize::from(row == 0);
            let mut source = Source::Full;
            if row < UNGATED_DRAFTS {
                let passes = |&head: &usize| {
                    readings[head]
                        .is_some_and(|own| own.exits(thresholds.get(head).copied().flatten()))
                };
                let exit = (0..readings.len()).find(passes);
                let probed = exit.map_or(readings.len(), |head| head + 1);
                asked_rows += 1;
                cost_of_asking += self.costs.probes[..probed].iter().sum::<f32>();
                if let Some(head) = exit {
                    cost_of_asking += self.costs.of_draft(row, self.depths[head]);
                    if readings[head].is_some_and(|own| own.right) {
                        source = Source::Head(head);
                        exits.kept += 1;
                    } else {
                        room_after_wrong.push(UNGATED_DRAFTS - row - 1);
                    }
                }
            }
            exits.sources.push(source);
            row = if source == Source::Full { 0 } else { row + 1 };
        }
        exits.rejected = room_after_wrong.len();
        if asked_rows > 0 {
            // The rows behind a wrong draft were never read, so they are taken to be like the others.
            let exit_rate = (exits.kept + exits.rejected) as f32 / asked_rows as f32;
            let further = room_after_wrong.into_iter().flat_map(|room| 0..room as i32);
            let wasted_rows: f32 = further.map(|drafts| exit_rate.powi(drafts)).sum();
            let steps = rounds as f32 + cost_of_asking * (1.0 + wasted_rows / asked_rows as f32);
            exits.speedup = Some(self.readings.len() as f64 / f64::from(steps));
        }
        exits
    }
}

#[test]
fn a_preview_has_the_exits_that_a_run_at_that_level_has() {
    use crate::engine::request::{Accuracy, Drafting};
    use crate::testing::*;
    let (mut engine, prompt) = (engine("tiny-llama3"), cases("tiny-llama3").remove(1).prompt_ids);
    let reply = ids(&generate(&mut engine, &prompt, &request(150, None)));
    let preview =
        Preview::read(&mut engine, &prompt, &reply, Sampler::GREEDY, &Watch::default()).unwrap();
    let mut kept = Vec::new();
    for accuracy in [0.6, 0.9] {
        let drafting = Drafting { accuracy: Accuracy::Level(accuracy), lookup: false, ..EAGER };
        let run = generate(&mut engine, &prompt, &request(150, Some(drafting)));
        let exits = preview.at(&engine.heads().calibration().nearest(accuracy).unwrap().thresholds);
        let sources: Vec<Source> = run.tokens.iter().map(|token| token.source).collect();
        // A run leaves its very last token to the full model.
        assert_eq!(exits.sources[..reply.len() - 1], sources[..reply.len() - 1]);
        kept.push(exits.kept);
    }
    assert!(kept[0] > kept[1], "{kept:?}");
    assert!(preview.at(&[None; 3]).speedup.is_some_and(|speedup| speedup < 1.0));
}
