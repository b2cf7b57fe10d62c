//! Floats in a device's memory. An operation takes slices of its own device, and only
//! [`SliceMut::copy_from`] and [`Slice::read`] cross from one device to another.

use std::borrow::Cow;
use std::ops::Range;

use super::cuda::GpuBuffer;
use crate::base::error::Result;

pub struct Buffer(Memory);

enum Memory {
    /// Only the range is in use. It starts a cache line, so that a panel's results fill just one.
    Host(Vec<f32>, Range<usize>),
    Gpu(GpuBuffer<f32>),
}

#[derive(Clone)]
pub struct Slice<'a>(Span<'a, &'a [f32]>);

pub struct SliceMut<'a>(Span<'a, &'a mut [f32]>);

#[derive(Clone)]
enum Span<'a, Floats> {
    Host(Floats),
    Gpu(&'a GpuBuffer<f32>, Range<usize>),
}

const WRONG_DEVICE: &str = "an operation was given another device's memory";

impl Buffer {
    pub(super) fn on_host(length: usize) -> Self {
        const LINE: usize = 64;
        let floats = vec![0.0; length + LINE / size_of::<f32>()];
        let start = floats.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>();
        Self(Memory::Host(floats, start..start + length))
    }

    pub(super) fn on_gpu(floats: GpuBuffer<f32>) -> Self {
        Self(Memory::Gpu(floats))
    }

    pub fn all(&self) -> Slice<'_> {
        match &self.0 {
            Memory::Host(floats, used) => floats[used.clone()].into(),
            Memory::Gpu(floats) => self.slice(0..floats.len()),
        }
    }

    pub fn all_mut(&mut self) -> SliceMut<'_> {
        self.slice_mut(0..self.all().len())
    }

    pub fn slice(&self, range: Range<usize>) -> Slice<'_> {
        Slice(match &self.0 {
            Memory::Host(floats, used) => Span::Host(&floats[used.clone()][range]),
            Memory::Gpu(floats) => Span::Gpu(floats, floats.checked(range)),
        })
    }

    pub fn slice_mut(&mut self, range: Range<usize>) -> SliceMut<'_> {
        SliceMut(match &mut self.0 {
            Memory::Host(floats, used) => Span::Host(&mut floats[used.clone()][range]),
            Memory::Gpu(floats) => Span::Gpu(floats, floats.checked(range)),
        })
    }
}

impl<'a> From<&'a [f32]> for Slice<'a> {
    fn from(floats: &'a [f32]) -> Self {
        Self(Span::Host(floats))
    }
}

impl<'a> From<&'a mut [f32]> for SliceMut<'a> {
    fn from(floats: &'a mut [f32]) -> Self {
        Self(Span::Host(floats))
    }
}

impl<'a> From<SliceMut<'a>> for Slice<'a> {
    fn from(slice: SliceMut<'a>) -> Self {
        Self(match slice.0 {
            Span::Host(floats) => Span::Host(floats),
            Span::Gpu(floats, range) => Span::Gpu(floats, range),
        })
    }
}

impl<'a> Slice<'a> {
    pub fn read(self) -> Result<Cow<'a, [f32]>> {
        match self.0 {
            Span::Host(floats) => Ok(floats.into()),
            Span::Gpu(floats, range) => floats.read(range).map(Cow::from),
        }
    }

    pub(super) fn len(&self) -> usize {
        match &self.0 {
            Span::Host(floats) => floats.len(),
            Span::Gpu(_, range) => range.len(),
        }
    }

    pub(super) fn host(self) -> &'a [f32] {
        let Span::Host(floats) = self.0 else { unreachable!("{WRONG_DEVICE}") };
        floats
    }

    pub(super) fn address(&self) -> u64 {
        let Span::Gpu(floats, range) = &self.0 else { unreachable!("{WRONG_DEVICE}") };
        floats.at(range.start)
    }
}

impl<'a> SliceMut<'a> {
    pub fn reborrow(&mut self) -> SliceMut<'_> {
        SliceMut(match &mut self.0 {
            Span::Host(floats) => Span::Host(floats),
            Span::Gpu(floats, range) => Span::Gpu(floats, range.clone()),
        })
    }

    pub fn copy_from(self, source: Slice) -> Result<()> {
        assert_eq!(self.len(), source.len());
        match (self.0, &source.0) {
            (Span::Host(floats), _) => floats.copy_from_slice(&source.read()?),
            (Span::Gpu(floats, range), Span::Host(values)) => floats.write(range.start, values)?,
            (Span::Gpu(floats, range), Span::Gpu(..)) => floats.copy_in(range, source.address()),
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        match &self.0 {
            Span::Host(floats) => floats.len(),
            Span::Gpu(_, range) => range.len(),
        }
    }

    pub(super) fn host(self) -> &'a mut [f32] {
        let Span::Host(floats) = self.0 else { unreachable!("{WRONG_DEVICE}") };
        floats
    }

    pub(super) fn address(&self) -> u64 {
        let Span::Gpu(floats, range) = &self.0 else { unreachable!("{WRONG_DEVICE}") };
        floats.at(range.start)
    }
}
