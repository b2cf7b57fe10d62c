//! What every other module builds on: errors, progress, files, the hardware and maths.

pub mod error;
pub mod files;
pub mod hardware;
pub mod isa;
pub mod math;
pub mod output;
pub mod recent;
pub mod remedy;
pub mod watch;
