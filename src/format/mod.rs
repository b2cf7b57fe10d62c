//! The files that the program reads and writes.

pub mod calibration;
pub mod compact;
pub mod config;
pub mod files;
pub mod prompts;
pub mod published;
#[cfg(test)]
mod tests;
pub mod weights;
