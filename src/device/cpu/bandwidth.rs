//! How fast these threads can read main memory: the ceiling on decoding.

use std::hint::black_box;
use std::time::Instant;

use super::kernel::Line;
use super::{Arena, Processor};
use crate::base::error::Result;

const LINES_PER_TASK: usize = 4096;

/// Bytes a second. Processors differ in how many streams they read best, so several are tried.
pub fn measure(processor: &Processor, bytes: usize) -> Result<f64> {
    let mut lines = Arena::default().take(bytes / size_of::<Line>())?;
    lines.get_mut().fill(Line([1; 64]));
    let lines = bytemuck::cast_slice(lines.get());
    Ok([read::<1>, read::<2>, read::<4>]
        .map(|read| read(processor, lines))
        .into_iter()
        .fold(0.0, f64::max))
}

fn read<const STREAMS: usize>(processor: &Processor, lines: &[[u64; 8]]) -> f64 {
    let per_stream = lines.len() / STREAMS;
    let tasks = per_stream / LINES_PER_TASK;
    let start = Instant::now();
    processor.pool.run(tasks, &|task| {
        // Touching one word brings in its whole line.
        let mut total = 0;
        for line in task * LINES_PER_TASK..(task + 1) * LINES_PER_TASK {
            for stream in 0..STREAMS {
                total ^= lines[stream * per_stream + line][0];
            }
        }
        black_box(total);
    });
    (tasks * LINES_PER_TASK * STREAMS * size_of::<Line>()) as f64 / start.elapsed().as_secs_f64()
}
