//! Exit thresholds for each accuracy level: the published `calibration.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::files::read_optional_json;

pub const FILE: &str = crate::hub::heads::CALIBRATION_FILE;
pub const LEVELS: [f32; 9] = [0.60, 0.65, 0.70, 0.75, 0.80, 0.85, 0.90, 0.95, 0.99];

/// What a head's uncertainty is. It exits when that is strictly under its threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// In nats.
    #[default]
    Entropy,
    /// The top probability, negated.
    Confidence,
    /// One less the top probability.
    Doubt,
}

impl Metric {
    pub fn of(self, entropy: f32, top_probability: f32) -> f32 {
        match self {
            Self::Entropy => entropy,
            Self::Confidence => -top_probability,
            Self::Doubt => 1.0 - top_probability,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calibration {
    pub metric: Metric,
    /// In rising order of accuracy.
    pub levels: Vec<Level>,
    /// If not empty, published heads are read over these tokens only, and the thresholds say so.
    pub shortlist: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    pub accuracy: f32,
    /// One for each head. A head with none never exits.
    pub thresholds: Vec<Option<f32>>,
}

/// Thresholds are keyed by level, as `"0.75"`, and then by head ordinal, as `"0"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredCalibration {
    #[serde(default)]
    uncertainty_metric: Metric,
    thresholds: BTreeMap<String, BTreeMap<String, Option<f32>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shortlist: Vec<u32>,
}

impl Calibration {
    /// A folder with no calibration gives one with no levels.
    pub fn read(folder: &Path, heads: usize) -> Result<Self> {
        let path = folder.join(FILE);
        let stored: StoredCalibration = read_optional_json(&path)?.unwrap_or_default();
        Self::from_stored(&stored, heads).map_err(|problem| Error::file(&path, problem))
    }

    /// For one head whose own probabilities are trusted: it exits where they are over the level.
    pub fn by_probability() -> Self {
        let level = |accuracy: f32| Level { accuracy, thresholds: vec![Some(1.0 - accuracy)] };
        Self { metric: Metric::Doubt, levels: LEVELS.map(level).into(), shortlist: Vec::new() }
    }

    pub fn from_stored(stored: &StoredCalibration, heads: usize) -> Result<Self, String> {
        let mut levels = Vec::new();
        for (key, by_head) in &stored.thresholds {
            let Some(accuracy) = key.parse().ok().filter(|level| (0.0..=1.0).contains(level))
            else {
                return Err(format!(
                    "the level `{key}` is not a number from 0 to 1. Calibrate again."
                ));
            };
            let threshold =
                |head: usize| by_head.get(&head.to_string()).copied()?.filter(|t| !t.is_nan());
            levels.push(Level { accuracy, thresholds: (0..heads).map(threshold).collect() });
        }
        levels.sort_by(|a, b| a.accuracy.total_cmp(&b.accuracy));
        Ok(Self { metric: stored.uncertainty_metric, levels, shortlist: stored.shortlist.clone() })
    }

    pub fn to_stored(&self) -> StoredCalibration {
        let by_head = |level: &Level| {
            level
                .thresholds
                .iter()
                .enumerate()
                .map(|(head, &limit)| (head.to_string(), limit))
                .collect()
        };
        let thresholds =
            self.levels.iter().map(|level| (format!("{:.2}", level.accuracy), by_head(level)));
        StoredCalibration {
            uncertainty_metric: self.metric,
            thresholds: thresholds.collect(),
            shortlist: self.shortlist.clone(),
        }
    }

    pub fn nearest(&self, accuracy: f32) -> Option<&Level> {
        self.levels.get(nearest_index(self.levels.iter().map(|level| level.accuracy), accuracy)?)
    }
}

pub fn nearest_index(levels: impl Iterator<Item = f32>, accuracy: f32) -> Option<usize> {
    levels
        .map(|level| (level - accuracy).abs())
        .enumerate()
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}
