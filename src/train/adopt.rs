//! Whether new heads should take over from a model's default ones.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::calibrate::layers_saved;
use super::data::{Data, Goal, Purpose};
use super::store::{Record, Store};
use crate::base::error::{Error, IoContext, Result};
use crate::base::watch::Watch;
use crate::draft::Heads;
use crate::draft::store::HeadsSet;
use crate::engine::Engine;
use crate::weights::makers::MakersFormat;

/// On less than this, the better heads may lose by chance.
const FEWEST_REPLIES: usize = 4;
const FEWEST_TOKENS: usize = 256;
/// Heads at other depths need the model to read the replies again, which takes time.
const MOST_REPLIES_READ_AGAIN: usize = 32;

/// New heads against the default ones, on the same held-out replies.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The id of the heads that were the default.
    pub against: String,
    pub replies: usize,
    pub tokens: usize,
    /// The share of layers that the heads would save, were every right guess taken.
    pub new_score: f32,
    pub old_score: f32,
}

impl Comparison {
    /// Absent if the model has no default heads that can be loaded, so that any are better.
    pub fn make(
        engine: &mut Engine,
        new: &mut Heads,
        default: &HeadsSet,
        data: &Store,
        work: &Path,
        watch: &Watch,
    ) -> Result<Option<Self>> {
        if let HeadsSet::Makers { format, .. } = default {
            let against = format.id().to_owned();
            return Ok(Some(Self {
                against,
                replies: 0,
                tokens: 0,
                new_score: 0.0,
                old_score: 0.0,
            }));
        }
        let mut old = match engine.heads_loader().load(default) {
            Ok(old) if !old.depths().is_empty() => old,
            Ok(_) | Err(Error::File { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        let mut records = data.split(true);
        let old_score = if old.depths() == new.depths() {
            layers_saved(&mut old, data, &records, engine.model(), watch)?
        } else {
            records.truncate(MOST_REPLIES_READ_AGAIN);
            score_at_other_depths(engine, &mut old, &records, &work.join("comparison"), watch)?
        };
        Ok(Some(Self {
            against: default.id().to_owned(),
            replies: records.len(),
            tokens: records.iter().map(|record| record.example.supervised().len()).sum(),
            new_score: layers_saved(new, data, &records, engine.model(), watch)?,
            old_score,
        }))
    }

    fn has_enough(&self) -> bool {
        self.replies >= FEWEST_REPLIES && self.tokens >= FEWEST_TOKENS
    }

    pub fn is_won(&self) -> bool {
        self.has_enough() && self.new_score > self.old_score
    }

    pub fn describe(&self) -> String {
        let Self { against, tokens, new_score, old_score, .. } = self;
        if MakersFormat::ALL.iter().any(|format| format.id() == against) {
            return format!(
                "The makers' heads, `{against}`, had far more training, and stay in use."
            );
        }
        if !self.has_enough() {
            return format!(
                "Too few replies were held out to show that the new heads beat `{against}`."
            );
        }
        format!(
            "On the same {tokens} held-out tokens, the new heads score {new_score:.3} and `{against}` score {old_score:.3}."
        )
    }
}

fn score_at_other_depths(
    engine: &mut Engine,
    heads: &mut Heads,
    records: &[&Record],
    folder: &Path,
    watch: &Watch,
) -> Result<f32> {
    // A run that was stopped here may have left the states of other replies.
    std::fs::remove_dir_all(folder).ok();
    let data = Data::from_examples(records.iter().map(|record| record.example.clone()).collect());
    let goal = Goal {
        time: Duration::MAX,
        tokens: None,
        purpose: Purpose::Calibration,
        whole_job: Duration::ZERO,
    };
    let store = data.gather(engine, &heads.inner_depths(), folder, &goal, watch)?.store;
    let score = layers_saved(heads, &store, &store.split(true), engine.model(), watch);
    drop(store);
    std::fs::remove_dir_all(folder).writing(folder).and(score)
}
