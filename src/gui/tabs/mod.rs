//! One view for each tab of the window.

pub mod benchmark;
pub mod layers;
pub mod model;
pub mod run;
pub mod serve;
