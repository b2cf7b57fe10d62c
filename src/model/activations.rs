//! The vectors that pass through the layers.

use std::ops::Range;
use std::sync::Arc;

use crate::base::error::Result;
use crate::device::{Buffer, Device, Slice, SliceMut};

/// Vectors of one width, on a device.
pub struct Rows {
    device: Arc<dyn Device>,
    buffer: Buffer,
    length: usize,
    capacity: usize,
    width: usize,
}

/// `hidden` and `embedded` are indexed by row. The others are scratch, indexed from a call's first row,
/// which each part of a layer gives the width that it needs.
pub struct Activations {
    pub hidden: Rows,
    /// The hidden state at depth 0, for layers that have embeddings of their own.
    pub embedded: Rows,
    /// What a branch makes of its input: queries and keys, or an MLP's inner values.
    pub projected: Rows,
    /// The token mixer's results.
    pub mixed: Rows,
    /// A branch's results, where they do not go straight into `hidden`.
    pub branch: Rows,
    /// For a part that has more under way.
    pub spare: Rows,
    pub router_logits: Rows,
}

impl Rows {
    pub fn new(device: &Arc<dyn Device>, capacity: usize, width: usize) -> Result<Self> {
        let length = (capacity * width).max(1);
        Ok(Self {
            device: Arc::clone(device),
            buffer: device.zeros(length)?,
            length,
            capacity,
            width,
        })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// What it held is lost if it has to grow.
    pub fn set_width(&mut self, width: usize) -> Result<()> {
        self.reshape(self.capacity, width)
    }

    /// Like [`Rows::set_width`], with room for more rows than usual.
    pub fn reshape(&mut self, rows: usize, width: usize) -> Result<()> {
        let length = rows.max(self.capacity) * width;
        if length > self.length {
            self.buffer = self.device.zeros(length)?;
            self.length = length;
        }
        self.width = width;
        Ok(())
    }

    pub fn get(&self, rows: &Range<usize>) -> Slice<'_> {
        self.buffer.slice(rows.start * self.width..rows.end * self.width)
    }

    /// Sets the rows from 0 on.
    pub fn fill(&mut self, values: &[f32]) -> Result<()> {
        self.buffer.slice_mut(0..values.len()).copy_from(values.into())
    }

    pub fn get_mut(&mut self, rows: &Range<usize>) -> SliceMut<'_> {
        self.buffer.slice_mut(rows.start * self.width..rows.end * self.width)
    }
}

impl Activations {
    pub fn new(device: &Arc<dyn Device>, capacity: usize, hidden_size: usize) -> Result<Self> {
        let scratch = || Rows::new(device, capacity, 0);
        Ok(Self {
            hidden: Rows::new(device, capacity, hidden_size)?,
            embedded: scratch()?,
            projected: scratch()?,
            mixed: scratch()?,
            branch: Rows::new(device, capacity, hidden_size)?,
            spare: scratch()?,
            router_logits: scratch()?,
        })
    }
}
