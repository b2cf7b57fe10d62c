//! An estimate that follows the latest measurements of a quantity, and that outliers do not move.

use std::collections::VecDeque;

/// The prior counts for as much as this many measurements.
const PRIOR_WEIGHT: usize = 3;

#[derive(Clone, Debug)]
pub struct Recent {
    prior: f32,
    capacity: usize,
    /// Oldest first.
    samples: VecDeque<f32>,
}

impl Recent {
    pub fn new(prior: f32, capacity: usize) -> Self {
        Self { prior, capacity, samples: VecDeque::new() }
    }

    pub fn push(&mut self, sample: f32) {
        if self.samples.len() == self.capacity {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    /// Drops the older half of the measurements. An estimate that stops the very work that would
    /// correct it thus goes back to its prior.
    pub fn fade(&mut self) {
        self.samples.drain(..self.samples.len().div_ceil(2));
    }

    fn with_prior(&self) -> impl Iterator<Item = f32> {
        self.samples.iter().copied().chain([self.prior; PRIOR_WEIGHT])
    }

    pub fn median(&self) -> f32 {
        let mut values: Vec<f32> = self.with_prior().collect();
        values.sort_by(f32::total_cmp);
        values[values.len() / 2]
    }

    /// The mean, without what is over `factor` times both the median and the prior.
    pub fn trimmed_mean(&self, factor: f32) -> f32 {
        let limit = factor * self.median().max(self.prior);
        let usual: Vec<f32> = self.with_prior().filter(|&value| value <= limit).collect();
        usual.iter().sum::<f32>() / usual.len() as f32
    }
}

#[test]
fn outliers_do_not_move_it_but_a_lasting_change_does_until_it_fades() {
    let mut recent = Recent::new(1.0, 8);
    [50.0, 90.0].into_iter().for_each(|outlier| recent.push(outlier));
    assert_eq!([recent.median(), recent.trimmed_mean(3.0)], [1.0, 1.0]);
    (0..8).for_each(|_| recent.push(12.0));
    assert_eq!([recent.median(), recent.trimmed_mean(3.0)], [12.0, 9.0]);
    (0..2).for_each(|_| recent.fade());
    assert_eq!([recent.median(), recent.trimmed_mean(3.0)], [1.0, 1.0]);
}
