//! Device memory, and a queue that turns runs of launches into graphs.
//!
//! Launches wait in the queue until the host has something to send or to read. While decoding, that
//! is at a head or at the top, so each span between heads becomes one graph for each row count.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;

use super::driver::{Driver, GpuInfo};
use super::launch::{Launch, ReadAll};
use crate::base::error::{Error, Result};

/// Batches come in many shapes, and their graphs must not pile up. A graph's memory grows with its
/// launches, by a few kilobytes for each, so this many stay well within the plan's reserve.
const MOST_KNOWN_LAUNCHES: usize = 24_000;
/// The test of bandwidth has to fit in that reserve too, and is still five times an H100's cache.
const MOST_TEST_BYTES: usize = 256 << 20;

/// Clones share the queue.
#[derive(Clone)]
pub struct Gpu(Arc<Mutex<Queue>>);

struct Queue {
    driver: Driver,
    waiting: Vec<Launch>,
    /// A run is captured when it comes a second time.
    known: HashMap<Vec<Launch>, Option<usize>>,
    /// After a failed launch nothing on the device can be trusted, so every later call fails too.
    failure: Option<String>,
}

pub struct GpuBuffer<T> {
    gpu: Gpu,
    address: u64,
    length: usize,
    element: PhantomData<T>,
}

impl Queue {
    /// Sends what waits, and then makes a call that must come after it.
    fn then(&mut self, call: impl FnOnce(&Driver) -> Result<()>) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        if self.failure.is_none()
            && let Err(Error::Gpu(problem)) = self.send(waiting).and_then(|()| call(&self.driver))
        {
            self.failure = Some(problem);
        }
        self.failure.clone().map_or(Ok(()), |problem| Err(Error::Gpu(problem)))
    }

    fn send(&mut self, run: Vec<Launch>) -> Result<()> {
        if let Some(graph) = self.known.get_mut(&run) {
            let graph = *graph.insert(graph.map_or_else(|| self.driver.record(&run), Ok)?);
            return self.driver.replay(graph);
        }
        run.iter().try_for_each(|launch| self.driver.launch(launch))?;
        if self.known.keys().map(Vec::len).sum::<usize>() + run.len() > MOST_KNOWN_LAUNCHES {
            self.known.clear();
            self.driver.forget_graphs()?;
        }
        if run.len() > 1 {
            self.known.insert(run, None);
        }
        Ok(())
    }
}

impl Gpu {
    pub fn open() -> Result<Self> {
        let queue = Queue {
            driver: Driver::open()?,
            waiting: Vec::new(),
            known: HashMap::new(),
            failure: None,
        };
        Ok(Self(Arc::new(Mutex::new(queue))))
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Free memory is as it was when the GPU was opened.
    pub fn info(&self) -> GpuInfo {
        self.queue().driver.info.clone()
    }

    pub fn push(&self, launch: Launch) {
        self.queue().waiting.push(launch);
    }

    /// The seconds that the launches of `work` take.
    pub fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        self.queue().then(|driver| driver.mark(0))?;
        work()?;
        let mut queue = self.queue();
        queue.then(|driver| driver.mark(1))?;
        queue.driver.marked_seconds()
    }

    pub fn zeroed<T: Pod>(&self, length: usize) -> Result<GpuBuffer<T>> {
        let address = self.queue().driver.allocate(length.saturating_mul(size_of::<T>()))?;
        Ok(GpuBuffer { gpu: self.clone(), address, length, element: PhantomData })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<GpuBuffer<T>> {
        let buffer = self.zeroed(values.len())?;
        buffer.write(0, values).map(|()| buffer)
    }

    /// Bytes a second.
    pub fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        let words = bytes.min(MOST_TEST_BYTES) / size_of::<[u32; 4]>();
        let (memory, sink) = (self.zeroed::<[u32; 4]>(words)?, self.zeroed::<u32>(1)?);
        let read = ReadAll { words: memory.at(0), sink: sink.at(0), count: words as u64 };
        let time = || {
            self.time(&mut || {
                (0..4).for_each(|_| self.push(Launch::new("read_all", 8192, 256, read)));
                Ok(())
            })
        };
        // The first pass waits for the zeroing, and the second for the capture.
        let seconds = time().and(time()).and(time())?;
        Ok(4.0 * (words * size_of::<[u32; 4]>()) as f64 / seconds)
    }
}

impl<T: Pod> GpuBuffer<T> {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn checked(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.start <= range.end && range.end <= self.length);
        range
    }

    /// The device address of an element.
    pub fn at(&self, index: usize) -> u64 {
        assert!(index <= self.length);
        self.address + (index * size_of::<T>()) as u64
    }

    pub fn write(&self, first: usize, values: &[T]) -> Result<()> {
        assert!(first + values.len() <= self.length);
        self.gpu.queue().then(|driver| driver.write(self.at(first), bytemuck::cast_slice(values)))
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<T>> {
        assert!(range.end <= self.length);
        let mut values = vec![T::zeroed(); range.len()];
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.gpu.queue().then(|driver| driver.read(self.at(range.start), bytes))?;
        Ok(values)
    }
}

impl GpuBuffer<f32> {
    /// Queues a copy from another address on the device.
    pub fn copy_in(&self, range: Range<usize>, from: u64) {
        if !range.is_empty() {
            self.gpu.push(Launch::copy(from, self.at(range.start), range.len()));
        }
    }
}

/// The address of a buffer that a kernel can do without.
pub fn address_or_null<T: Pod>(buffer: Option<&GpuBuffer<T>>) -> u64 {
    buffer.map_or(0, |buffer| buffer.at(0))
}

/// Launches that wait may use this memory, so they go first. A failure is kept for the next call.
impl<T> Drop for GpuBuffer<T> {
    fn drop(&mut self) {
        let mut queue = self.gpu.queue();
        queue.then(|_| Ok(())).and(queue.driver.free(self.address)).ok();
    }
}
