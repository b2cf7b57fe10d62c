//! How fast these threads can read main memory: the ceiling on decoding.

use std::hint::black_box;
use std::time::Instant;

use crate::base::error::Result;
use crate::device::Processor;
use crate::device::panels::{Arena, Line};

const LINES_PER_TASK: usize = 4096;
const LARGEST_CACHE: usize = 256 << 20;

/// Bytes a second. Processors differ in how many streams they read best, so several are tried.
pub fn measure(processor: &Processor, bytes: usize) -> Result<f64> {
    let mut lines = Arena::default().take(bytes / size_of::<Line>())?;
    lines.get_mut().fill(Line([1; 64]));
    let lines = bytemuck::cast_slice(lines.get());
    Ok([read::<1>, read::<2>, read::<4>]
        .map(|read| {
            if bytes <= LARGEST_CACHE {
                evict(lines);
            }
            read(processor, lines)
        })
        .into_iter()
        .fold(0.0, f64::max))
}

/// Lines that would fit in the caches are put out of them, so that they are read from memory.
#[cfg(target_arch = "x86_64")]
fn evict(lines: &[[u64; 8]]) {
    for line in lines {
        // SAFETY: the line is mapped, and every x86-64 processor has the instruction.
        unsafe { std::arch::x86_64::_mm_clflush(line.as_ptr().cast()) };
    }
}

/// Other processors' caches are smaller than any test.
#[cfg(not(target_arch = "x86_64"))]
fn evict(_: &[[u64; 8]]) {}

fn read<const STREAMS: usize>(processor: &Processor, lines: &[[u64; 8]]) -> f64 {
    let per_stream = lines.len() / STREAMS;
    let tasks = per_stream / LINES_PER_TASK;
    let start = Instant::now();
    processor.run(tasks, &|task| {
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
