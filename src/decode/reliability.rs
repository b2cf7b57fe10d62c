//! How far a drafter's claims can be trusted, learned from verification as the reply goes.

const BINS: usize = 5;
/// How many right guesses' worth of evidence a prior counts for.
const PRIOR_WEIGHT: f32 = 3.0;
/// Old evidence fades, over about 200 guesses.
const MEMORY: f32 = 0.995;

/// For each band of claimed probability: the sum of the claims, and how many came true.
#[derive(Clone, Default)]
pub struct Reliability {
    bins: [(f32, f32); BINS],
}

impl Reliability {
    /// The chance that a guess claiming this probability is right. A band with little evidence
    /// follows the drafter's overall record, and a drafter with none is taken at its word.
    pub fn chance(&self, claim: f32) -> f32 {
        let ratio = |(claimed, right): (f32, f32), prior: f32| {
            (right + PRIOR_WEIGHT * prior) / (claimed + PRIOR_WEIGHT)
        };
        let total = self.bins.iter().fold((0.0, 0.0), |sum, bin| (sum.0 + bin.0, sum.1 + bin.1));
        (claim * ratio(self.bins[bin(claim)], ratio(total, 1.0))).min(0.99)
    }

    pub fn record(&mut self, claim: f32, right: bool) {
        for (claimed, right) in &mut self.bins {
            (*claimed, *right) = (*claimed * MEMORY, *right * MEMORY);
        }
        self.bins[bin(claim)].0 += claim;
        self.bins[bin(claim)].1 += f32::from(right);
    }
}

fn bin(claim: f32) -> usize {
    ((claim * BINS as f32) as usize).min(BINS - 1)
}
