//! What a gated delta net remembers of one sequence: its state, its log of drafts and its snapshots.

use crate::base::error::Result;
use crate::device::{Buffer, Device, check_saved_size, delta_net_state_length};
use crate::model::mixer::{MOST_SNAPSHOTS, Promises};
use crate::weights::layer_spec::DeltaNetSpec;

/// Enough for a round's drafts, and for a draft model's own guesses after them. Older ones are committed.
pub const LONGEST_LOG: usize = 32;

pub struct Memory {
    /// The state, the `kernel - 1` inputs before it, and then the log.
    pub floats: Buffer,
    /// How many positions the state has taken.
    pub committed: usize,
    pub logged: usize,
    /// `floats` is still to be filled for the position `committed`.
    is_out_of_date: bool,
    snapshots: Vec<Snapshot>,
}

struct Snapshot {
    /// Absent once the sequence has gone back past it. Its memory is used again.
    length: Option<usize>,
    /// The state and the inputs before it.
    floats: Buffer,
}

/// The floats of a [`Snapshot`].
pub fn snapshot_length(spec: &DeltaNetSpec) -> usize {
    delta_net_state_length(spec) + (spec.kernel - 1) * spec.input_width()
}

pub fn memory_length(spec: &DeltaNetSpec) -> usize {
    snapshot_length(spec) + LONGEST_LOG * spec.input_width()
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct SavedLengths {
    logged: u32,
    /// 0 where there is none.
    snapshots: [u32; MOST_SNAPSHOTS],
}

impl Memory {
    pub fn new(device: &dyn Device, spec: &DeltaNetSpec) -> Result<Self> {
        let floats = device.zeros(memory_length(spec))?;
        Ok(Self { floats, committed: 0, logged: 0, is_out_of_date: false, snapshots: Vec::new() })
    }

    pub fn reach(&self, length: usize) -> usize {
        if length >= self.committed {
            return length;
        }
        let lengths = self.snapshots.iter().filter_map(|snapshot| snapshot.length);
        lengths.filter(|&own| own <= length).max().unwrap_or(0)
    }

    pub fn rewind(&mut self, length: usize) {
        self.is_out_of_date |= length < self.committed;
        self.committed = self.committed.min(length);
        self.logged = length - self.committed;
        for snapshot in &mut self.snapshots {
            snapshot.length = snapshot.length.filter(|&own| own <= length);
        }
    }

    /// [`SavedLengths`], the state with its log, and then each snapshot.
    pub fn save(&mut self, spec: &DeltaNetSpec) -> Result<Vec<u8>> {
        self.refresh(spec)?;
        let snapshots: Vec<_> = self.snapshots.iter().filter(|own| own.length.is_some()).collect();
        let mut lengths = SavedLengths { logged: self.logged as u32, ..SavedLengths::default() };
        for (length, snapshot) in lengths.snapshots.iter_mut().zip(&snapshots) {
            *length = snapshot.length.unwrap_or(0) as u32;
        }
        let mut saved = bytemuck::bytes_of(&lengths).to_vec();
        let state = self.floats.slice(0..snapshot_length(spec) + self.logged * spec.input_width());
        for floats in [state].into_iter().chain(snapshots.iter().map(|own| own.floats.all())) {
            saved.extend_from_slice(bytemuck::cast_slice(&floats.read()?));
        }
        Ok(saved)
    }

    pub fn from_saved(
        device: &dyn Device,
        spec: &DeltaNetSpec,
        length: usize,
        saved: &[u8],
    ) -> Result<Self> {
        let (header, body) = saved.split_at(saved.len().min(size_of::<SavedLengths>()));
        check_saved_size(header, size_of::<SavedLengths>())?;
        let lengths: SavedLengths = bytemuck::pod_read_unaligned(header);
        let logged = (lengths.logged as usize).min(LONGEST_LOG).min(length);
        let snapshots = lengths.snapshots.into_iter().filter(|&own| own > 0);
        let state = snapshot_length(spec) + logged * spec.input_width();
        let all = state + snapshots.clone().count() * snapshot_length(spec);
        check_saved_size(body, all * size_of::<f32>())?;

        let floats: Vec<f32> = bytemuck::pod_collect_to_vec(body);
        let mut memory = Self { committed: length - logged, logged, ..Self::new(device, spec)? };
        memory.floats.slice_mut(0..state).copy_from(floats[..state].into())?;
        for (length, own) in snapshots.zip(floats[state..].chunks(snapshot_length(spec))) {
            memory
                .snapshots
                .push(Snapshot { length: Some(length as usize), floats: device.upload(own)? });
        }
        Ok(memory)
    }

    pub fn refresh(&mut self, spec: &DeltaNetSpec) -> Result<()> {
        if !std::mem::take(&mut self.is_out_of_date) {
            return Ok(());
        }
        let target = self.floats.slice_mut(0..snapshot_length(spec));
        match self.snapshots.iter().find(|snapshot| snapshot.length == Some(self.committed)) {
            Some(snapshot) => target.copy_from(snapshot.floats.all()),
            None => target.copy_from(vec![0.0; snapshot_length(spec)][..].into()),
        }
    }

    /// It takes the place of one that is out of date, or else of the earliest that is no longer asked for.
    pub fn take_snapshot(
        &mut self,
        device: &dyn Device,
        spec: &DeltaNetSpec,
        promises: &Promises,
    ) -> Result<()> {
        if self.snapshots.len() < MOST_SNAPSHOTS
            && self.snapshots.iter().all(|own| own.length.is_some())
        {
            self.snapshots
                .push(Snapshot { length: None, floats: device.zeros(snapshot_length(spec))? });
        }
        let is_asked_for =
            |own: &Snapshot| own.length.is_some_and(|length| promises.snapshots.contains(&length));
        let oldest = self.snapshots.iter_mut().min_by_key(|own| (is_asked_for(own), own.length));
        let snapshot = oldest.expect("there is at least one");
        snapshot.length = Some(self.committed);
        snapshot.floats.all_mut().copy_from(self.floats.slice(0..snapshot_length(spec)))
    }
}
