//! Large allocations, in whole cache lines.

use memmap2::MmapMut;

use super::kernel::Line;
use crate::base::error::{Error, Result};

/// Zeroed cache lines that take up memory only once they are written.
pub struct Lines(MmapMut);

impl Lines {
    pub fn zeroed(count: usize) -> Result<Self> {
        let bytes = count.saturating_mul(size_of::<Line>());
        MmapMut::map_anon(bytes).map(Self).map_err(|error| {
            Error::Request(format!(
                "cannot allocate {bytes} bytes: {error}. Use a smaller model or context."
            ))
        })
    }

    /// For memory that is read whole at every step, where page-table walks would cost bandwidth.
    pub fn in_huge_pages(count: usize) -> Result<Self> {
        let lines = Self::zeroed(count)?;
        #[cfg(target_os = "linux")]
        lines.0.advise(memmap2::Advice::HugePage).ok();
        Ok(lines)
    }

    pub fn get(&self) -> &[Line] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn get_mut(&mut self) -> &mut [Line] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
