//! Looking at a model or a device without timing it.

pub mod check;
pub mod lens;
#[cfg(feature = "gui")]
pub mod preview;
pub mod report;
pub mod synthetic;
