//! Rotary position angles, and the ways that a config stretches them over a longer context.

use std::f64::consts::TAU;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq)]
pub struct RopeSpec {
    /// How many of a head's first dimensions it turns. Each pairs with the one half of this away.
    pub dimensions: usize,
    pub theta: f64,
    pub scaling: Option<RopeScaling>,
    /// A scaling as GGUF has it: what each pair's frequency is divided by. It may be empty.
    pub divisors: Vec<f32>,
    /// A further factor on the sines and cosines, which only GGUF has.
    pub amplitude: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RopeScaling {
    Linear {
        factor: f64,
    },
    /// Only this share of the pairs turn, the fastest ones.
    Proportional {
        share: f64,
        factor: f64,
    },
    Llama3(Llama3Scaling),
    Yarn(YarnScaling),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Llama3Scaling {
    pub factor: f64,
    pub low_freq_factor: f64,
    pub high_freq_factor: f64,
    pub original_positions: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct YarnScaling {
    factor: f64,
    original_positions: f64,
    beta_fast: f64,
    beta_slow: f64,
    truncate: bool,
    attention_factor: f64,
}

pub struct Rope {
    /// Radians per position, for each pair.
    frequencies: Vec<f32>,
    /// What every sine and cosine is multiplied by.
    amplitude: f32,
}

impl Rope {
    /// Under Llama 3's scaling and YaRN, pairs that turn often within the original context keep
    /// their rate, pairs that barely turn are slowed by the whole factor, and the rest are blended.
    pub fn new(spec: &RopeSpec) -> Self {
        let frequency = |pair: usize| {
            let plain = spec.theta.powf(-2.0 * pair as f64 / spec.dimensions as f64);
            let plain = plain / spec.divisors.get(pair).map_or(1.0, |&by| f64::from(by));
            let (factor, kept) = match spec.scaling {
                None => return plain as f32,
                Some(RopeScaling::Linear { factor }) => (factor, 0.0),
                Some(RopeScaling::Proportional { share, factor }) => {
                    if pair >= (share * spec.dimensions as f64) as usize / 2 {
                        return 0.0;
                    }
                    (factor, 0.0)
                }
                Some(RopeScaling::Llama3(scaling)) => (scaling.factor, scaling.share_kept(plain)),
                Some(RopeScaling::Yarn(scaling)) => {
                    (scaling.factor, scaling.share_kept(pair, spec))
                }
            };
            (plain * (kept + (1.0 - kept) / factor)) as f32
        };
        let of_yarn = match spec.scaling {
            Some(RopeScaling::Yarn(scaling)) => scaling.attention_factor,
            _ => 1.0,
        };
        Self {
            frequencies: (0..spec.dimensions / 2).map(frequency).collect(),
            amplitude: (of_yarn * spec.amplitude) as f32,
        }
    }

    /// `(sin, cos)` of each pair. The angle is rounded to f32, as transformers rounds it.
    pub fn angles(&self, position: usize) -> impl Iterator<Item = (f32, f32)> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            (sin * self.amplitude, cos * self.amplitude)
        })
    }
}

impl Llama3Scaling {
    fn share_kept(&self, frequency: f64) -> f64 {
        let turns = self.original_positions * frequency / TAU;
        let span = self.high_freq_factor - self.low_freq_factor;
        ((turns - self.low_freq_factor) / span).clamp(0.0, 1.0)
    }
}

impl YarnScaling {
    /// YaRN blends by a pair's index, between the pairs that make `beta_fast` and `beta_slow` turns.
    fn share_kept(&self, pair: usize, spec: &RopeSpec) -> f64 {
        let pairs = spec.dimensions as f64 / 2.0;
        let pair_with =
            |turns: f64| pairs * (self.original_positions / (turns * TAU)).log(spec.theta);
        let (mut fast, mut slow) = (pair_with(self.beta_fast), pair_with(self.beta_slow));
        if self.truncate {
            fast = fast.floor();
            slow = slow.ceil();
        }
        let (fast, slow) = (fast.max(0.0), slow.min(2.0 * pairs - 1.0));
        let span = if slow == fast { 0.001 } else { slow - fast };
        1.0 - ((pair as f64 - fast) / span).clamp(0.0, 1.0)
    }
}

/// `rope_parameters` or `rope_scaling` in `config.json`.
#[derive(Default, Deserialize)]
pub(super) struct StoredRope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    pub original_max_position_embeddings: Option<f64>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
}

impl StoredRope {
    pub fn spec(
        &self,
        head_dim: usize,
        usual_theta: f64,
        max_positions: usize,
    ) -> Result<RopeSpec, String> {
        let theta = self.rope_theta.unwrap_or(usual_theta);
        if theta <= 0.0 {
            return Err("`rope_theta` must be a positive number. Download the file again.".into());
        }
        let scaling = self.scaling(max_positions as f64)?;
        Ok(RopeSpec { dimensions: head_dim, theta, scaling, divisors: Vec::new(), amplitude: 1.0 })
    }

    fn scaling(&self, max_positions: f64) -> Result<Option<RopeScaling>, String> {
        let kind = self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default");
        let need = |key: &str, value: Option<f64>| {
            value.filter(|value| *value > 0.0 && value.is_finite()).ok_or_else(|| {
                format!("{kind} rope scaling needs a positive `{key}`. Download the file again.")
            })
        };
        let original = self.original_max_position_embeddings.or(Some(max_positions));
        let original = || need("original_max_position_embeddings", original);
        Ok(Some(match kind {
            "default" => return Ok(None),
            "linear" => RopeScaling::Linear { factor: need("factor", self.factor)? },
            "proportional" => RopeScaling::Proportional {
                share: self.partial_rotary_factor.unwrap_or(1.0),
                factor: need("factor", self.factor.or(Some(1.0)))?,
            },
            "llama3" => RopeScaling::Llama3(Llama3Scaling {
                factor: need("factor", self.factor)?,
                low_freq_factor: need("low_freq_factor", self.low_freq_factor)?,
                high_freq_factor: need("high_freq_factor", self.high_freq_factor)?,
                original_positions: original()?,
            }),
            "yarn" => {
                let factor = need("factor", self.factor.or(Some(max_positions / original()?)))?;
                RopeScaling::Yarn(self.yarn(factor, original()?))
            }
            _ => {
                return Err(format!(
                    "the rope type `{kind}` is not supported; `default`, `linear`, `proportional`, `llama3` and `yarn` are."
                ));
            }
        }))
    }

    fn yarn(&self, factor: f64, original_positions: f64) -> YarnScaling {
        // transformers takes a zero for a value that is not set.
        let set = |value: Option<f64>| value.filter(|value| *value != 0.0);
        let growth = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let usual = match set(self.mscale).zip(set(self.mscale_all_dim)) {
            Some((own, of_all)) => growth(own) / growth(of_all),
            None => growth(1.0),
        };
        YarnScaling {
            factor,
            original_positions,
            beta_fast: set(self.beta_fast).unwrap_or(32.0),
            beta_slow: set(self.beta_slow).unwrap_or(1.0),
            truncate: self.truncate.unwrap_or(true),
            attention_factor: self.attention_factor.unwrap_or(usual),
        }
    }
}
