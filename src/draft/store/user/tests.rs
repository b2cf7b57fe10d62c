use super::*;
use crate::testing::{assert_refused, engine, fixture};

fn store(home: &Path) -> HeadsStore {
    HeadsStore {
        home: home.into(),
        identity: engine("tiny-qwen3").identity().clone(),
        published: None,
    }
}

fn listed(store: &HeadsStore) -> Vec<(String, bool)> {
    store.sets().unwrap().into_iter().map(|set| (set.id, set.is_default)).collect()
}

#[test]
fn a_released_default_survives_every_switch_and_only_removing_deletes() {
    let home = tempfile::tempdir().unwrap();
    let store = store(home.path());
    let old_bytes = std::fs::read(fixture("heads-v1").join(FILE)).unwrap();
    write_atomically(&store.folder().join(FILE), &old_bytes).unwrap();
    let file = CompactFile::parse(&old_bytes, Path::new("")).unwrap();
    let new_bytes =
        file.with_card(&Card { base_model: "renamed".into(), ..file.card.clone() }).unwrap();
    let (old, new, none) = (id_of(&old_bytes), store.save(&new_bytes).unwrap(), "none".to_owned());
    assert_eq!(listed(&store), [(old.clone(), true), (new.clone(), false), (none.clone(), false)]);

    store.choose(&new).unwrap();
    assert_eq!(listed(&store), [(new.clone(), true), (old.clone(), false), (none.clone(), false)]);
    store.choose("none").unwrap();
    assert_eq!(store.default_origin().unwrap(), Some(Origin::None));
    store.choose(&old).unwrap();
    assert_eq!(store.default_origin().unwrap(), Some(Origin::Folder(store.folder())));
    assert!(std::fs::read(store.folder().join(FILE)).unwrap() == old_bytes);

    store.remove(&old).unwrap();
    assert_eq!(listed(&store), [(new.clone(), false), (none.clone(), true)]);
    assert_refused(store.remove("none"), &["they stay"]);
    assert_refused(store.choose(&old), &["Choose from", &new]);
    store.remove(&new).unwrap();
    assert_eq!(listed(&store), [(none, true)]);
}

#[test]
fn a_choice_of_version_1_opens_and_a_damaged_one_can_be_replaced() {
    let home = tempfile::tempdir().unwrap();
    let store = store(home.path());
    let path = store.folder().join(CHOICE_FILE);
    write_atomically(&path, &std::fs::read(fixture("choice-v1.json")).unwrap()).unwrap();
    assert_eq!(store.default_origin().unwrap(), Some(Origin::None));
    let names: Vec<_> = HeadsStore::all(home.path())
        .unwrap()
        .into_iter()
        .map(|store| store.identity.name)
        .collect();
    assert_eq!(
        names,
        [
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "HuggingFaceTB/SmolLM2-360M-Instruct",
            "tiny-qwen3"
        ]
    );

    std::fs::write(&path, "{").unwrap();
    assert_refused(store.default_origin(), &["choice of heads"]);
    store.choose("none").unwrap();
    assert_eq!(store.default_origin().unwrap(), Some(Origin::None));
}
