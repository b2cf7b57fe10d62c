//! Looking at a model or a device without timing it.

pub mod check;
pub mod lens;
pub mod preview;
pub mod report;
pub mod synthetic;
