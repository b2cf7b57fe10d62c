//! Timings: early exit against the full model, and the full model against the machine.

pub mod compare;
pub mod expectation;
pub mod gain;
pub mod machine;
pub mod recording;
pub mod stock;
pub mod sweep;
#[cfg(test)]
mod tests;
