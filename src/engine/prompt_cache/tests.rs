use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::base::watch::Watch;
use crate::device::DeviceChoice;
use crate::engine::request::Request;
use crate::load::LoadOptions;
use crate::testing::*;
use crate::text::EncodedPrompt;
use crate::weights::precision::Precision;

const CHAT: ChatId = ChatId(7);

fn text(length: usize, seed: u64) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| random.u32(40..200)).collect()
}

fn plain(name: &str) -> LoadOptions {
    options(&fixture(name), None)
}

fn reusing() -> Request {
    Request { reuse_cache: true, ..request(8, Some(AUTO)) }
}

fn cache_in(folder: &TempDir) -> PromptCache {
    PromptCache::new(Some(folder.path().into()), u64::MAX)
}

fn keep(cache: &PromptCache, engine: &mut Engine, chat: ChatId) {
    cache.remember(engine, CacheUse { chat, since: Instant::now() }, true);
    cache.flush().unwrap();
}

/// A folder with the state of `prompt`.
fn saved(options: &LoadOptions, prompt: &[u32]) -> TempDir {
    let (folder, mut engine) = (tempfile::tempdir().unwrap(), load(options).unwrap());
    first_logits(&mut engine, prompt);
    keep(&cache_in(&folder), &mut engine, CHAT);
    folder
}

fn only_file(folder: &TempDir) -> PathBuf {
    folder.path().read_dir().unwrap().next().unwrap().unwrap().path()
}

fn recalled(folder: &TempDir, engine: &mut Engine, prompt: &[u32]) -> usize {
    cache_in(folder).recall(engine, CHAT, prompt);
    engine.model().cached(0).len()
}

#[test]
fn a_restored_state_gives_the_bits_of_a_fresh_read_in_every_family() {
    let on_candle = LoadOptions { device: DeviceChoice::Candle, ..plain("tiny-qwen3.5") };
    for options in all_models().map(plain).chain([on_candle]) {
        let (folder, mut engine) = (tempfile::tempdir().unwrap(), load(&options).unwrap());
        // It ends inside the second segment, and inside a panel.
        let first = text(if options.device == DeviceChoice::Cpu { 275 } else { 20 }, 1);
        let reply = generate(&mut engine, &first, &reusing());
        keep(&cache_in(&folder), &mut engine, CHAT);
        let held = engine.model().cached(0).len();
        let follow_up = [first, ids(&reply), text(5, 2)].concat();

        let mut restarted = load(&options).unwrap();
        let fresh = first_logits(&mut restarted, &follow_up);
        first_logits(&mut restarted, &text(follow_up.len(), 3));
        assert_eq!(recalled(&folder, &mut restarted, &follow_up), held, "{}", options.model);
        assert!(first_logits(&mut restarted, &follow_up) == fresh, "{}", options.model);
    }
}

#[test]
fn a_state_holds_nothing_of_the_text_that_was_there_before() {
    for name in ["tiny-llama3", "tiny-qwen3.5", "tiny-gemma4"] {
        let state_after = |other: u64| {
            let mut engine = load(&plain(name)).unwrap();
            generate(&mut engine, &text(100, other), &reusing());
            first_logits(&mut engine, &text(21, 1));
            engine.loaded.model.save_state(0).unwrap()
        };
        assert!(state_after(2) == state_after(3), "{name}");
    }
}

#[test]
fn a_recurrent_model_goes_back_to_its_attachments_after_a_restart() {
    let (options, folder) = (plain("tiny-qwen3.5"), tempfile::tempdir().unwrap());
    let prompt = |seed| EncodedPrompt {
        attachments_end: Some(90),
        ..[text(90, 1), text(20, seed)].concat()[..].into()
    };
    let reply = |engine: &mut Engine, seed| {
        engine.generate(&prompt(seed), &reusing(), &Watch::default(), &mut |_| {}).unwrap()
    };
    let mut engine = load(&options).unwrap();
    assert_eq!(engine.read_ahead(&prompt(2), 100, &reusing(), &Watch::default()).unwrap(), 100);
    assert_eq!(reply(&mut engine, 2).stats.cached_tokens, 100);
    keep(&cache_in(&folder), &mut engine, CHAT);

    let mut restarted = load(&options).unwrap();
    recalled(&folder, &mut restarted, &prompt(3).tokens);
    let edited = reply(&mut restarted, 3);
    assert_eq!(edited.stats.cached_tokens, 90);
    assert_eq!(ids(&edited), ids(&reply(&mut load(&options).unwrap(), 3)));
}

#[test]
fn reading_ahead_keeps_its_chunks_when_it_is_cancelled() {
    let mut engine = load(&plain("tiny-qwen3.5")).unwrap();
    let watch = Watch::until(|progress| match progress.done {
        0 => std::ops::ControlFlow::Continue(()),
        _ => std::ops::ControlFlow::Break(()),
    });
    let prompt = text(300, 1);
    let read = engine.read_ahead(&prompt[..].into(), 290, &reusing(), &watch).unwrap();
    assert!((1..290).contains(&read));
    assert_eq!(generate(&mut engine, &prompt, &reusing()).stats.cached_tokens, read);
}

#[test]
fn a_state_of_other_weights_precision_or_device_is_dropped() {
    let (model, prompt) = (copy_of("tiny-qwen3"), text(30, 1));
    let own = options(model.path(), None);
    let is_used = |other: &LoadOptions, change: &dyn Fn()| {
        let folder = saved(&own, &prompt);
        change();
        let is_used = recalled(&folder, &mut load(other).unwrap(), &prompt) > 0;
        assert_eq!(cache_in(&folder).usage().on_disk > 0, is_used);
        is_used
    };
    assert!(is_used(&LoadOptions { threads: Some(2), context: Some(100), ..own.clone() }, &|| {}));
    assert!(!is_used(&LoadOptions { precision: Precision::Q8, ..own.clone() }, &|| {}));
    assert!(!is_used(&LoadOptions { device: DeviceChoice::Candle, ..own.clone() }, &|| {}));
    let epsilon = serde_json::json!({"rms_norm_eps": 0.01});
    assert!(!is_used(&own, &|| edit_json(model.path(), "config.json", epsilon.clone())));
    let weights =
        std::fs::File::options().append(true).open(model.path().join("model.safetensors"));
    let weights = weights.unwrap();
    assert!(!is_used(&own, &|| weights.set_modified(std::time::UNIX_EPOCH).unwrap()));
}

#[test]
fn a_damaged_or_cut_file_is_never_used() {
    let (options, prompt) = (plain("tiny-qwen3.5"), text(30, 1));
    let (folder, engine) =
        (saved(&options, &prompt), std::cell::RefCell::new(load(&options).unwrap()));
    let path = only_file(&folder);
    let sound = std::fs::read(&path).unwrap();
    let place = prop_oneof![0..400usize, 0..sound.len()];
    proptest!(seeded(100), |(place in place, bit in 0..8u8, is_cut: bool)| {
        let mut bytes = damage(&sound, &[(place, sound[place] ^ 1 << bit)]);
        bytes.truncate(if is_cut { place } else { sound.len() });
        std::fs::write(&path, bytes).unwrap();
        prop_assert_eq!(recalled(&folder, &mut engine.borrow_mut(), &prompt), 0);
    });
    std::fs::write(&path, sound).unwrap();
    assert_eq!(recalled(&folder, &mut engine.borrow_mut(), &prompt), prompt.len());
}

#[test]
fn the_least_recently_used_states_make_room_and_a_deleted_one_stays_gone() {
    let (folder, mut engine) = (tempfile::tempdir().unwrap(), load(&plain("tiny-qwen3")).unwrap());
    let (cache, before) = (cache_in(&folder), Instant::now());
    first_logits(&mut engine, &text(30, 1));
    keep(&cache, &mut engine, ChatId(1));
    let (oldest, size) = (only_file(&folder), cache.usage().on_disk);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&oldest.metadata().unwrap()) & 0o77, 0);
    let file = std::fs::File::options().append(true).open(&oldest).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    cache.set_disk_limit(2 * size).unwrap();
    [2, 3].into_iter().for_each(|chat| keep(&cache, &mut engine, ChatId(chat)));
    assert!(cache.usage().on_disk == 2 * size && !oldest.exists());

    cache.delete(ChatId(2)).unwrap();
    cache.remember(&mut engine, CacheUse { chat: ChatId(2), since: before }, true);
    cache.flush().unwrap();
    assert_eq!(cache.usage().on_disk, size);

    let mut memory = lock(&cache.memory);
    let (entry, one) = (memory.entries[0].clone(), memory.entries[0].state.bytes());
    memory.keep(entry, one);
    assert_eq!(memory.entries.iter().map(|own| own.chat).collect::<Vec<_>>(), [ChatId(1)]);
    drop(memory);
    cache.clear().unwrap();
    assert_eq!(cache.usage(), CacheUsage::default());
}
