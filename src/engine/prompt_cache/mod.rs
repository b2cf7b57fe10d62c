//! What the model has read of each chat, kept in memory and on disk so that no chat is read twice.
//!
//! A row's result depends on nothing but its context, so a restored state gives the reply of a fresh read.

mod disk;
mod file;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::disk::Disk;
use super::Engine;
use crate::base::error::Result;
use crate::base::hardware;
use crate::model::placement::cache_bytes;
use crate::model::{SavedState, shared_length};

/// The states in memory take no more than this, and no more than this share of what is free without them.
const MOST_IN_MEMORY: u64 = 2_000_000_000;
const SHARE_OF_FREE_MEMORY: u64 = 4;

/// Names a chat for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChatId(pub u64);

/// A job's use of a chat's state. What it reads is not kept if the chat is deleted after `since`.
#[derive(Clone, Copy)]
pub struct CacheUse {
    pub chat: ChatId,
    pub since: Instant,
}

/// Several threads share it. One that takes both locks takes the disk's first.
pub struct PromptCache {
    disk: Option<Mutex<Disk>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Least recently used first.
    entries: Vec<Entry>,
    /// Those that wait for [`PromptCache::flush`].
    unwritten: HashMap<ChatId, Entry>,
    deleted: HashMap<ChatId, Instant>,
}

#[derive(Clone)]
struct Entry {
    chat: ChatId,
    key: String,
    state: Arc<SavedState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CacheUsage {
    pub in_memory: u64,
    pub on_disk: u64,
}

/// The ids stay below 2^53, which any reader of JSON holds exactly.
impl Default for ChatId {
    fn default() -> Self {
        Self(fastrand::u64(..1 << 53))
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    /// Equal only where the weights, their precision, the kernels and the devices all are.
    fn state_key(&self) -> String {
        let (loaded, identity) = (&self.loaded, self.identity());
        let mut hash = Sha256::new_with_prefix(&loaded.files_stamp);
        let config = format!("{:?}", loaded.model.config());
        for part in [&identity.fingerprint, &identity.variant, &config, &loaded.model.signature()] {
            hash.update(part);
        }
        format!("{:x}", hash.chain_update(loaded.precision.name()).finalize())
    }
}

impl Memory {
    fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.state.bytes()).sum()
    }

    fn keep(&mut self, entry: Entry, budget: u64) {
        self.entries.retain(|own| own.chat != entry.chat);
        if entry.state.bytes() <= budget {
            self.entries.push(entry);
        }
        while self.bytes() > budget {
            self.entries.remove(0);
        }
    }
}

impl PromptCache {
    /// Without a folder, it is in memory only.
    pub fn new(folder: Option<PathBuf>, disk_limit: u64) -> Self {
        let disk = folder.map(|folder| Mutex::new(Disk { folder, limit: disk_limit }));
        Self { disk, memory: Mutex::default() }
    }

    /// Gives the engine a chat's state, if that holds more of `prompt` than the engine does.
    pub fn recall(&self, engine: &mut Engine, chat: ChatId, prompt: &[u32]) {
        let (key, model) = (engine.state_key(), &mut engine.loaded.model);
        // A recurrent model may hold the tokens, and yet be unable to go back to them.
        let held = model.keep_shared(0, prompt);
        let is_wanted = |tokens: &[u32]| shared_length(tokens, prompt) > held;
        let in_memory = {
            let memory = lock(&self.memory);
            let mut entries = memory.unwritten.values().chain(&memory.entries);
            entries.find(|own| own.chat == chat && own.key == key).map(|own| Arc::clone(&own.state))
        };
        let state = match in_memory {
            Some(state) => Some(state).filter(|state| is_wanted(&state.tokens)),
            None => self.disk().and_then(|disk| disk.read(chat, &key, is_wanted)).map(Arc::new),
        };
        if let Some(state) = state {
            // The prompt is then read afresh, which reports any lasting fault of the device.
            model.restore_state(0, &state).ok();
        }
    }

    /// Keeps what the engine holds as a chat's state, if there is memory for a copy.
    pub fn remember(
        &self,
        engine: &mut Engine,
        CacheUse { chat, since }: CacheUse,
        is_for_disk: bool,
    ) {
        let (key, free) = (engine.state_key(), hardware::memory().free);
        if cache_bytes(&engine.plan().layer_sizes, engine.model().cached(0).len()) > free / 2 {
            return;
        }
        let Ok(Some(state)) = engine.loaded.model.save_state(0) else { return };
        let (entry, mut memory) = (Entry { chat, key, state: Arc::new(state) }, lock(&self.memory));
        if memory.deleted.get(&chat).is_some_and(|&deleted| deleted >= since) {
            return;
        }
        if is_for_disk && self.disk.is_some() {
            memory.unwritten.insert(chat, entry.clone());
        }
        let budget = MOST_IN_MEMORY.min((free + memory.bytes()) / SHARE_OF_FREE_MEMORY);
        memory.keep(entry, budget);
    }

    /// Writes the states that have changed. It takes a while, so the engine's thread leaves it to another.
    pub fn flush(&self) -> Result<()> {
        let Some(disk) = self.disk() else { return Ok(()) };
        let unwritten = std::mem::take(&mut lock(&self.memory).unwritten);
        unwritten.values().try_for_each(|own| disk.write(own.chat, &own.key, &own.state))
    }

    /// Starts a chat that branches off another with that one's state on disk.
    pub fn copy(&self, from: ChatId, to: ChatId) -> Result<()> {
        self.flush()?;
        self.disk().map_or(Ok(()), |disk| disk.copy(from, to))
    }

    pub fn delete(&self, chat: ChatId) -> Result<()> {
        let (disk, mut memory) = (self.disk(), lock(&self.memory));
        memory.deleted.insert(chat, Instant::now());
        memory.entries.retain(|own| own.chat != chat);
        memory.unwritten.remove(&chat);
        disk.map_or(Ok(()), |disk| disk.remove(chat))
    }

    pub fn clear(&self) -> Result<()> {
        let (disk, mut memory) = (self.disk(), lock(&self.memory));
        memory.entries.clear();
        memory.unwritten.clear();
        disk.map_or(Ok(()), |disk| disk.shrink_to(0))
    }

    /// Gives the memory back, for another model.
    pub fn free_memory(&self) {
        lock(&self.memory).entries.clear();
    }

    pub fn set_disk_limit(&self, limit: u64) -> Result<()> {
        let Some(mut disk) = self.disk() else { return Ok(()) };
        disk.limit = limit;
        disk.shrink_to(limit)
    }

    pub fn usage(&self) -> CacheUsage {
        let on_disk = self.disk().map_or(0, |disk| disk.bytes());
        CacheUsage { on_disk, in_memory: lock(&self.memory).bytes() }
    }

    fn disk(&self) -> Option<MutexGuard<'_, Disk>> {
        self.disk.as_ref().map(lock)
    }
}
