//! Looking at a model: timings against the full model and the machine, its layers, and its memory.

pub mod charts;
pub mod check;
pub mod compare;
pub mod export;
pub mod inspect;
pub mod lens;
pub mod machine;
pub mod recording;
pub mod stock;
pub mod sweep;
pub mod synthetic;
#[cfg(test)]
mod tests;
pub mod tune;
