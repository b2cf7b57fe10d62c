use super::*;
use crate::draft::compact::file::Card;
use crate::hub::Location;
use crate::testing::{assert_refused, copy_of, fixture};
use crate::weights::checkpoint::Checkpoint;

fn store_of(model: &Path, home: &Path) -> HeadsStore {
    let checkpoint = Checkpoint::open(model).unwrap();
    let identity = Identity::of(&Location::Path(model.into()), &checkpoint).unwrap();
    HeadsStore {
        home: home.into(),
        identity,
        precision: Precision::Native,
        published: None,
        makers: Vec::new(),
    }
}

fn store(home: &Path) -> HeadsStore {
    store_of(&fixture("tiny-qwen3"), home)
}

/// The bytes of a set of heads, which has another id for each name.
fn heads_named(name: &str) -> Vec<u8> {
    let bytes = std::fs::read(fixture("heads-v1").join(COMPACT_FILE)).unwrap();
    let file = CompactFile::parse(&bytes, Path::new("")).unwrap();
    file.with_card(&Card { base_model: name.into(), ..file.card.clone() }).unwrap()
}

fn trained_ids(store: &HeadsStore) -> BTreeSet<String> {
    let trained = store.sets().unwrap().into_iter().filter(|set| set.kind() == "trained");
    trained.map(|set| set.id().to_owned()).collect()
}

fn in_use(store: &HeadsStore) -> String {
    store.in_use().unwrap().id().to_owned()
}

#[test]
fn a_released_default_survives_every_switch_and_only_removing_deletes() {
    // The second release kept a copy under `saved`, and the first did not.
    for has_copy in [false, true] {
        let home = tempfile::tempdir().unwrap();
        let store = store(home.path());
        let [old_bytes, new_bytes] = ["old", "new"].map(heads_named);
        let [old, new] = [&old_bytes, &new_bytes].map(|bytes| id_of(bytes));
        write_atomically(&store.folder().join(COMPACT_FILE), &old_bytes).unwrap();
        if has_copy {
            let copy = store.folder().join("saved").join(&old).join(COMPACT_FILE);
            write_atomically(&copy, &old_bytes).unwrap();
        }
        store.save(&new_bytes).unwrap();
        assert_eq!(in_use(&store), old);

        for id in [&new, "none", &old] {
            store.choose(id).unwrap();
            assert_eq!(in_use(&store), id);
            assert_eq!(trained_ids(&store), [old.clone(), new.clone()].into());
        }
        store.remove(&old).unwrap();
        assert_eq!(trained_ids(&store), [new.clone()].into());
        assert_eq!(in_use(&store), "quick");
        assert_refused(store.remove("none"), &["they stay"]);
        assert_refused(store.choose(&old), &["Choose from", &new]);
        store.remove(&new).unwrap();
        assert!(trained_ids(&store).is_empty());
    }
}

#[test]
fn a_stored_choice_opens_a_damaged_one_can_be_replaced_and_a_newer_one_cannot() {
    let home = tempfile::tempdir().unwrap();
    let store = store(home.path());
    let path = store.folder().join(CHOICE_FILE);
    write_atomically(&store.folder().join(COMPACT_FILE), &heads_named("loose")).unwrap();
    std::fs::copy(fixture("choice-v1.json"), &path).unwrap();
    assert_eq!(in_use(&store), "none");
    let stores = HeadsStore::all(home.path()).unwrap();
    let names: Vec<&str> = stores.iter().map(|store| store.identity.name.as_str()).collect();
    assert_eq!(
        (names[0], names.last()),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", Some(&"tiny-qwen3"))
    );

    std::fs::write(&path, "{").unwrap();
    assert_refused(store.in_use(), &["choice of heads"]);
    store.choose("none").unwrap();
    assert_eq!(in_use(&store), "none");

    std::fs::write(&path, r#"{"version": 2}"#).unwrap();
    assert_refused(store.adopt(&heads_named("later")), &["Update dssd"]);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"{"version": 2}"#);
}

#[test]
fn a_fine_tune_borrows_its_bases_heads_and_never_replaces_them() {
    let (home, merged) = (tempfile::tempdir().unwrap(), copy_of("tiny-qwen3"));
    let (home, weights) = (home.path(), merged.path().join("model.safetensors"));
    let mut tensors = candle_core::safetensors::load(&weights, &candle_core::Device::Cpu).unwrap();
    let changed = tensors.get_mut("model.layers.3.self_attn.v_proj.weight").unwrap();
    *changed = changed.affine(1.0, 0.01).unwrap();
    candle_core::safetensors::save(&tensors, &weights).unwrap();
    let (base, tuned) = (store(home), store_of(merged.path(), home));
    assert_eq!(store_of(&fixture("gguf/tiny-qwen3.gguf"), home).folder(), base.folder());

    let adopt = |store: &HeadsStore, name: &str| {
        let bytes = heads_named(name);
        store.save(&bytes).unwrap();
        store.choose(&id_of(&bytes)).unwrap().id().to_owned()
    };
    let of_base = adopt(&base, "base");
    assert_eq!(in_use(&tuned), of_base);
    assert_refused(tuned.remove(&of_base), &["they stay"]);

    let by_fingerprint = home.join(TRAINED_ROOT).join(&base.identity.fingerprint);
    write_atomically(&by_fingerprint.join(COMPACT_FILE), &heads_named("any")).unwrap();
    assert_eq!(in_use(&tuned), id_of(&heads_named("any")));
    let of_tuned = adopt(&tuned, "tuned");
    assert_eq!([in_use(&base), in_use(&tuned)], [of_base, of_tuned]);
}
