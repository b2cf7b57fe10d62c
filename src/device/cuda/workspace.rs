//! What launches need only while they run. They run in order, so all layers share one of these.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::attention::AngleTable;
use super::gpu::{Gpu, GpuBuffer};
use crate::base::error::Result;
use crate::device::Place;

/// Clones share it.
#[derive(Clone, Default)]
pub struct SharedWorkspace(Arc<Mutex<Workspace>>);

#[derive(Default)]
pub struct Workspace {
    pub prepared: Scratch,
    pub factors: Scratch,
    pub partials: Scratch,
    /// Kernels leave these counters at zero.
    pub arrivals: Scratch,
    pub routes: Scratch,
    pub gated: Scratch,
    pub outputs: Scratch,
    pub angles: Vec<AngleTable>,
    places: Scratch,
    /// What `places` holds. Writing it ends a run of launches, so that is done only on a change.
    sent_places: Vec<Place>,
}

#[derive(Default)]
pub struct Scratch(Option<GpuBuffer<u32>>);

impl SharedWorkspace {
    pub fn lock(&self) -> MutexGuard<'_, Workspace> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Workspace {
    /// The address of a row's place on the device.
    pub fn place_of(&mut self, gpu: &Gpu, places: &[Place], row: usize) -> Result<u64> {
        let buffer = self.places.buffer(gpu, 2 * places.len())?;
        if self.sent_places != places {
            let words =
                places.iter().flat_map(|place| [place.sequence as u32, place.position as u32]);
            buffer.write(0, &words.collect::<Vec<_>>())?;
            places.clone_into(&mut self.sent_places);
        }
        Ok(buffer.at(2 * row))
    }
}

impl Scratch {
    /// The address of at least this many words. They are zeros until a kernel writes them.
    pub fn reserve(&mut self, gpu: &Gpu, words: usize) -> Result<u64> {
        self.buffer(gpu, words).map(|buffer| buffer.at(0))
    }

    fn buffer(&mut self, gpu: &Gpu, words: usize) -> Result<&GpuBuffer<u32>> {
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= words) {
            Some(buffer) => buffer,
            None => gpu.zeroed(words.next_power_of_two())?,
        };
        Ok(self.0.insert(buffer))
    }
}
