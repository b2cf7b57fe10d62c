//! Which tokens the mixers' states hold, and going back in them.

use std::ops::{Deref, DerefMut};

use super::Model;
use super::mixer::{MOST_SNAPSHOTS, Promises};
use super::stage::Stage;
use crate::base::error::{Result, refuse};
use crate::device::{CacheSize, Place};

/// The tokens behind the cache's entries.
pub(super) struct CacheIndex {
    pub size: CacheSize,
    /// For each sequence.
    pub promises: Vec<Promises>,
    /// `[sequence][layer]`: how many positions are cached. Parked drafts make layers differ.
    lengths: Vec<Vec<usize>>,
    /// For each sequence, the token last started at each position.
    tokens: Vec<Vec<u32>>,
}

/// A copy of all that the model remembers of a sequence.
#[derive(Debug, PartialEq)]
pub struct SavedState {
    pub tokens: Vec<u32>,
    /// Each mixer's own bytes.
    pub layers: Vec<Vec<u8>>,
}

/// A model whose cache has another size for a while. Dropping this gives the old size back, empty.
pub struct BorrowedCache<'a> {
    model: &'a mut Model,
    sequences: usize,
    positions: usize,
}

impl CacheIndex {
    pub fn new(layers: usize, sequences: usize, positions: usize) -> Self {
        Self {
            size: CacheSize { sequences, positions },
            promises: vec![Promises::default(); sequences],
            lengths: vec![vec![0; layers]; sequences],
            tokens: vec![Vec::new(); sequences],
        }
    }

    pub fn token_at(&self, place: Place) -> u32 {
        self.tokens[place.sequence][place.position]
    }

    pub fn start(&mut self, place: Place, token: u32) {
        self.tokens[place.sequence].truncate(place.position);
        self.tokens[place.sequence].push(token);
    }

    /// This is what holds the rule that no layer runs twice for a kept token.
    pub fn advance(&mut self, layer: usize, place: Place) {
        let length = &mut self.lengths[place.sequence][layer];
        assert_eq!(*length, place.position, "layer {layer} skipped or repeated a position");
        *length += 1;
    }
}

impl Model {
    /// How many positions each sequence has room for.
    pub fn context(&self) -> usize {
        self.index.size.positions
    }

    pub fn cache_size(&self) -> CacheSize {
        self.index.size
    }

    pub fn position_of(&self, row: usize) -> usize {
        self.places[row].position
    }

    pub fn token_of(&self, row: usize) -> u32 {
        self.index.token_at(self.places[row])
    }

    /// Takes a sequence back to at most `length` positions, and returns the length that it reached. That is
    /// `length` if only drafts are taken back, or if the model has no recurrent layers.
    #[must_use]
    pub fn rewind(&mut self, sequence: usize, length: usize) -> usize {
        let mut reached = length.min(self.cached(sequence).len());
        // A step that was cut short can leave layers with different snapshots.
        while let Some(shorter) = self.reach(sequence, reached).filter(|&own| own < reached) {
            reached = shorter;
        }
        for layer in self.stages.iter_mut().flat_map(|stage| &mut stage.layers) {
            layer.mixer.rewind(sequence, reached);
        }
        self.index.lengths[sequence].fill(reached);
        let promises = &mut self.index.promises[sequence];
        promises.committed = promises.committed.min(reached);
        reached
    }

    fn reach(&self, sequence: usize, length: usize) -> Option<usize> {
        let layers = self.stages.iter().flat_map(|stage| &stage.layers);
        layers.map(|layer| layer.mixer.reach(sequence, length)).min()
    }

    /// Takes back the drafts after `length`.
    pub fn drop_drafts(&mut self, sequence: usize, length: usize) {
        assert_eq!(self.rewind(sequence, length), length, "a committed token was taken back");
    }

    pub fn clear(&mut self, sequence: usize) {
        self.drop_drafts(sequence, 0);
    }

    /// Says that a sequence's first `length` positions are no drafts, which spares recurrent layers a replay.
    pub fn commit(&mut self, sequence: usize, length: usize) {
        self.index.promises[sequence].committed = length;
    }

    /// Names the lengths that a sequence is likely to be taken back to, the likeliest first. Recurrent
    /// layers keep their state at the first few, as they pass them.
    pub fn expect_rewinds(&mut self, sequence: usize, lengths: &[usize]) {
        self.index.promises[sequence].snapshots =
            lengths.iter().copied().take(MOST_SNAPSHOTS).collect();
    }

    /// The tokens that a sequence holds in every layer.
    pub fn cached(&self, sequence: usize) -> &[u32] {
        let (lengths, tokens) = (&self.index.lengths[sequence], &self.index.tokens[sequence]);
        &tokens[..lengths.iter().copied().fold(tokens.len(), usize::min)]
    }

    /// Keeps what it can of what a sequence shares with `prefix`, and returns how many positions that is.
    /// A row's result depends on nothing but its context, so reuse never changes a reply.
    pub fn keep_shared(&mut self, sequence: usize, prefix: &[u32]) -> usize {
        let shared = shared_length(self.cached(sequence), prefix);
        self.rewind(sequence, shared)
    }

    /// Absent if the sequence holds nothing.
    pub fn save_state(&mut self, sequence: usize) -> Result<Option<SavedState>> {
        // A step that was cut short leaves the layers at different lengths.
        let end = Place { sequence, position: self.rewind(sequence, usize::MAX) };
        if end.position == 0 {
            return Ok(None);
        }
        let layers = self.stages.iter_mut().flat_map(|stage| &mut stage.layers);
        let layers = layers.map(|layer| layer.mixer.save(end)).collect::<Result<_>>()?;
        Ok(Some(SavedState { tokens: self.cached(sequence).to_vec(), layers }))
    }

    /// The state must come from the same weights on the same devices. A failure leaves the sequence empty.
    pub fn restore_state(&mut self, sequence: usize, saved: &SavedState) -> Result<()> {
        let end = Place { sequence, position: saved.tokens.len() };
        self.clear(sequence);
        if saved.layers.len() != self.layers() || !(1..=self.context()).contains(&end.position) {
            refuse!("a saved state does not fit this model's cache.");
        }
        self.allocate_cache()?;
        let restored = self.stages.iter_mut().try_for_each(|Stage { device, layers, .. }| {
            let mut layers = layers.iter_mut();
            layers.try_for_each(|own| own.mixer.restore(&**device, end, &saved.layers[own.index]))
        });
        restored.inspect_err(|_| self.clear(sequence))?;
        self.index.tokens[sequence].clone_from(&saved.tokens);
        self.index.lengths[sequence].fill(end.position);
        Ok(())
    }

    /// A cache that has this size already keeps what it holds. One on a GPU is allocated by the first
    /// layer that runs, where a full card is a fault that a reply can recover from.
    pub fn borrow_cache(
        &mut self,
        sequences: usize,
        positions: usize,
    ) -> Result<BorrowedCache<'_>> {
        let mut borrowed = BorrowedCache {
            sequences: self.index.size.sequences,
            positions: self.context(),
            model: self,
        };
        borrowed.resize_cache(sequences, positions);
        if !borrowed.uses_gpu() {
            borrowed.allocate_cache()?;
        }
        Ok(borrowed)
    }

    /// Frees the memory. The next layer that runs allocates it again, so this cannot fail.
    pub fn resize_cache(&mut self, sequences: usize, positions: usize) {
        if (sequences, positions) != (self.index.size.sequences, self.context()) {
            self.index = CacheIndex::new(self.layers(), sequences, positions);
            self.stages.iter_mut().for_each(Stage::free);
        }
    }

    pub(super) fn allocate_cache(&mut self) -> Result<()> {
        self.stages.iter_mut().try_for_each(|stage| stage.allocate(self.index.size))
    }
}

impl SavedState {
    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.len() as u64).sum()
    }
}

impl BorrowedCache<'_> {
    /// Puts another model in this one's place, with an empty cache of the same size.
    pub fn replace(&mut self, mut other: Model) {
        other.resize_cache(self.index.size.sequences, self.context());
        *self.model = other;
    }
}

impl Deref for BorrowedCache<'_> {
    type Target = Model;

    fn deref(&self) -> &Model {
        self.model
    }
}

impl DerefMut for BorrowedCache<'_> {
    fn deref_mut(&mut self) -> &mut Model {
        self.model
    }
}

impl Drop for BorrowedCache<'_> {
    fn drop(&mut self) {
        self.model.resize_cache(self.sequences, self.positions);
    }
}

pub fn shared_length<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
