//! How likely the model found a token, before any temperature, penalty or mask.

use crate::base::math;
use crate::sample::top;

#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    pub chosen: Logprob,
    /// Likeliest first.
    pub top: Vec<Logprob>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Logprob {
    pub token: u32,
    pub value: f32,
}

impl Logprobs {
    pub fn new(logits: &[f32], chosen: u32, count: usize) -> Self {
        let (max, total) = math::exponentiate(&mut logits.to_vec());
        let of = |token: u32| Logprob { token, value: logits[token as usize] - max - total.ln() };
        let top = top(logits, count).into_iter().map(|(token, _)| of(token));
        Self { chosen: of(chosen), top: top.collect() }
    }
}
