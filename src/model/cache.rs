//! What the KV cache holds. Rolling back only lowers a length, so it is free.

use std::ops::{Deref, DerefMut};

use super::Model;
use crate::base::error::Result;
use crate::device::Place;

/// The tokens behind the cache's entries.
pub(super) struct CacheIndex {
    pub positions: usize,
    /// `[sequence][layer]`: how many positions are cached. Parked drafts make layers differ.
    lengths: Vec<Vec<usize>>,
    /// For each sequence, the token last started at each position.
    tokens: Vec<Vec<u32>>,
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
            positions,
            lengths: vec![vec![0; layers]; sequences],
            tokens: vec![Vec::new(); sequences],
        }
    }

    pub fn sequences(&self) -> usize {
        self.tokens.len()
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
        self.index.positions
    }

    /// Declares how many positions of a sequence are cached, in every layer.
    pub fn set_length(&mut self, sequence: usize, length: usize) {
        self.index.lengths[sequence].fill(length);
    }

    /// The tokens that a sequence holds in every layer.
    pub fn cached(&self, sequence: usize) -> &[u32] {
        let (lengths, tokens) = (&self.index.lengths[sequence], &self.index.tokens[sequence]);
        &tokens[..lengths.iter().copied().fold(tokens.len(), usize::min)]
    }

    /// Keeps what a sequence's cache shares with `prefix`, and returns how many positions that is.
    /// A row's result depends on nothing but its context, so reuse never changes a reply.
    pub fn keep_shared(&mut self, sequence: usize, prefix: &[u32]) -> usize {
        let shared = shared_length(self.cached(sequence), prefix);
        self.set_length(sequence, shared);
        shared
    }

    /// A cache that has this size already keeps what it holds. One on a GPU is allocated by the first
    /// layer that runs, where a full card is a fault that a reply can recover from.
    pub fn borrow_cache(
        &mut self,
        sequences: usize,
        positions: usize,
    ) -> Result<BorrowedCache<'_>> {
        let mut borrowed = BorrowedCache {
            sequences: self.index.sequences(),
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
        if (sequences, positions) != (self.index.sequences(), self.context()) {
            self.index = CacheIndex::new(self.config.layers, sequences, positions);
            self.stages.iter_mut().for_each(|stage| stage.cache = None);
        }
    }

    pub(super) fn allocate_cache(&mut self) -> Result<()> {
        for stage in self.stages.iter_mut().filter(|stage| !stage.layers.is_empty()) {
            stage.ensure_cache(&self.config, &self.index)?;
        }
        Ok(())
    }
}

impl BorrowedCache<'_> {
    /// Puts another model in this one's place, with an empty cache of the same size.
    pub fn replace(&mut self, mut other: Model) {
        other.resize_cache(self.index.sequences(), self.context());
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
