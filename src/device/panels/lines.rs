//! Large allocations, in whole cache lines.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{MmapMut, MmapRaw};

use super::Line;
use crate::base::error::{Error, Result};

const ARENA_CHUNK_LINES: usize = (256 << 20) / size_of::<Line>();

/// Zeroed cache lines that take up memory only once they are written. No two share a line.
pub struct Lines {
    mapping: Arc<MmapRaw>,
    first: usize,
    count: usize,
}

/// Memory for weights, which are read whole at every step. Small matrices stand end to end, so
/// that they share huge pages and one's prefetching runs on into the next.
#[derive(Default)]
pub struct Arena(Mutex<Unused>);

/// The end of the latest chunk. A chunk is freed with the last matrix in it.
#[derive(Default)]
struct Unused {
    mapping: Weak<MmapRaw>,
    first: usize,
}

impl Lines {
    pub fn zeroed(count: usize) -> Result<Self> {
        let bytes = count.saturating_mul(size_of::<Line>());
        let mapping = MmapMut::map_anon(bytes).map_err(|error| {
            Error::Request(format!(
                "cannot allocate {bytes} bytes: {error}. Use a smaller model or context."
            ))
        })?;
        Ok(Self { mapping: Arc::new(mapping.into()), first: 0, count })
    }

    fn start(&self) -> *mut Line {
        self.mapping.as_mut_ptr().cast::<Line>().wrapping_add(self.first)
    }

    pub fn get(&self) -> &[Line] {
        // SAFETY: the lines lie within the mapping, which is aligned to a page and zeroed.
        unsafe { std::slice::from_raw_parts(self.start(), self.count) }
    }

    pub fn get_mut(&mut self) -> &mut [Line] {
        // SAFETY: as above, and no other `Lines` overlaps these.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.count) }
    }
}

impl Arena {
    pub fn take(&self, count: usize) -> Result<Lines> {
        let mut unused = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room =
            |mapping: &Arc<MmapRaw>| count <= mapping.len() / size_of::<Line>() - unused.first;
        let lines = match unused.mapping.upgrade().filter(has_room) {
            Some(mapping) => Lines { mapping, first: unused.first, count },
            None => {
                let chunk = Lines::zeroed(count.max(ARENA_CHUNK_LINES))?;
                #[cfg(target_os = "linux")]
                chunk.mapping.advise(memmap2::Advice::HugePage).ok();
                Lines { count, ..chunk }
            }
        };
        *unused = Unused { mapping: Arc::downgrade(&lines.mapping), first: lines.first + count };
        Ok(lines)
    }
}
