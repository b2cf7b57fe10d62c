//! Timing: early exit against the full model, and the full model against the machine.

pub mod compare;
pub mod machine;
pub mod stock;
