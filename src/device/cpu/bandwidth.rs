//! How fast these threads can read main memory: the ceiling on decoding.

use std::hint::black_box;
use std::time::Instant;

use super::Processor;
use super::kernel::Line;
use super::lines::Lines;
use crate::base::error::Result;

/// Well past any processor's caches.
pub const BYTES: usize = 768 << 20;
const LINES_PER_TASK: usize = 4096;

pub struct ReadTest(Lines);

impl ReadTest {
    pub fn new() -> Result<Self> {
        let mut lines = Lines::in_huge_pages(BYTES / size_of::<Line>())?;
        lines.get_mut().fill(Line([1; 64]));
        Ok(Self(lines))
    }

    /// Bytes a second. Processors differ in how many streams they read best, so several are tried.
    pub fn run(&self, processor: &Processor) -> f64 {
        [self.read::<1>(processor), self.read::<2>(processor), self.read::<4>(processor)]
            .into_iter()
            .fold(0.0, f64::max)
    }

    fn read<const STREAMS: usize>(&self, processor: &Processor) -> f64 {
        let lines: &[[u64; 8]] = bytemuck::cast_slice(self.0.get());
        let per_stream = lines.len() / STREAMS;
        let start = Instant::now();
        processor.pool.run(per_stream / LINES_PER_TASK, &|task| {
            // Touching one word brings in its whole line.
            let mut total = 0;
            for line in task * LINES_PER_TASK..(task + 1) * LINES_PER_TASK {
                for stream in 0..STREAMS {
                    total ^= lines[stream * per_stream + line][0];
                }
            }
            black_box(total);
        });
        BYTES as f64 / start.elapsed().as_secs_f64()
    }
}
