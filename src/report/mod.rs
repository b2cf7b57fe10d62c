//! How results are shown: charts, exported files and colours.

pub mod charts;
pub mod export;
pub mod figure;
pub mod palette;
pub mod svg;
