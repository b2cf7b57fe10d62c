//! Loading a model: its threads, heads, formats, memory and template.

use super::exactness::logits_behind_reply;
use super::*;

#[test]
fn threads_default_to_the_cores_that_the_process_may_use() {
    let engine =
        load(&LoadOptions { threads: None, ..options(&fixture("tiny-qwen3"), None) }).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(
        [
            engine.loaded.processor.threads(),
            engine.loaded.processor.candle_pool().unwrap().current_num_threads()
        ],
        [cores; 2]
    );
}

#[test]
fn heads_for_another_model_are_refused_naming_both() {
    for heads in ["tiny-qwen3/heads", "heads-v1"] {
        assert_refused(
            load(&options(&fixture("tiny-llama3"), Some(&fixture(heads)))),
            &["made for tiny-qwen3", "tiny-llama3"],
        );
        // The model itself is still recognised in a folder with another name.
        assert_eq!(
            load(&options(copy_of("tiny-qwen3").path(), Some(&fixture(heads))))
                .unwrap()
                .heads()
                .depths()
                .len(),
            3
        );
    }
}

#[test]
fn heads_that_give_nan_draft_nothing_and_change_nothing() {
    let folder = copy_of("heads-v1");
    let path = folder.path().join("heads.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    let (header_length, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let (start, end) = header.info("embedding.mean").unwrap().data_offsets;
    bytes[8 + header_length..][start..end].fill(0xff);
    std::fs::write(&path, bytes).unwrap();

    let mut engine = load(&options(&fixture("tiny-qwen3"), Some(folder.path()))).unwrap();
    for drafting in [EAGER, AUTO] {
        let drafting = Some(Drafting { lookup: false, ..drafting });
        let reply = assert_follows_transformers(&mut engine, &cases("tiny-qwen3")[0], drafting);
        assert_eq!(reply.stats.drafted, 0);
    }
}

#[test]
fn gguf_files_follow_transformers_and_take_the_same_heads() {
    let files = [
        ("tiny-llama3", "tiny-llama3-00002-of-00002", "tiny-llama3/heads"),
        ("tiny-qwen3", "tiny-qwen3", "heads-v1"),
    ];
    for (name, file, heads) in files {
        let mut engine =
            load(&options(&fixture(&format!("gguf/{file}.gguf")), Some(&fixture(heads)))).unwrap();
        for case in cases(name) {
            assert_close(
                &first_logits(&mut engine, &case.prompt_ids),
                &case.first_logits,
                LOGIT_TOLERANCE,
            );
            assert!(assert_follows_transformers(&mut engine, &case, Some(EAGER)).stats.drafted > 0);
        }
    }
}

#[test]
fn quantised_weights_are_smaller_and_near_and_keep_early_exit_exact() {
    let (case, native) =
        (&cases("tiny-qwen3")[0], engine("tiny-qwen3").plan().estimate.weights_bytes);
    for (precision, share) in [(Precision::Q8, 0.6), (Precision::Q4, 0.45)] {
        let options = options(&fixture("tiny-qwen3"), Some(&fixture("heads-v1")));
        let mut engine = load(&LoadOptions { precision, ..options.clone() }).unwrap();
        let mut exact =
            load(&LoadOptions { precision, device: DeviceChoice::Candle, ..options }).unwrap();
        assert!((engine.plan().estimate.weights_bytes as f32) < share * native as f32);
        // candle multiplies the same quantised weights without rounding the inputs.
        let [logits, wanted] =
            [&mut engine, &mut exact].map(|engine| first_logits(engine, &case.prompt_ids));
        assert_near(&logits, &wanted, 0.06);
        if precision == Precision::Q8 {
            assert_near(&logits, &case.first_logits, 0.1);
        }
        let [full, early] = [None, Some(EAGER)].map(|drafting| {
            logits_behind_reply(&mut engine, &case.prompt_ids, Sampler::GREEDY, drafting).0
        });
        assert!(full == early, "{precision:?}");
    }
}

#[test]
fn a_quantised_copy_is_reused_and_no_state_of_it_changes_the_logits() {
    let (model, home) = (crate::testing::copy_of("tiny-qwen3"), tempfile::tempdir().unwrap());
    let logits_with = |model: &std::path::Path, cache_home: Option<std::path::PathBuf>| {
        let mut hub = crate::testing::offline_hub();
        hub.cache_home = cache_home;
        let options = LoadOptions { precision: Precision::Q4, ..options(model, None) };
        let mut engine = Engine::load(&options, &hub, &Watch::default()).unwrap();
        (first_logits(&mut engine, &[5, 6, 7]), engine.notes().concat())
    };
    let logits = |model: &std::path::Path| logits_with(model, Some(home.path().into())).0;
    let copies = || -> Vec<_> {
        let files = std::fs::read_dir(home.path().join("quantised")).unwrap();
        files.map(|file| file.unwrap().path()).collect()
    };
    let wanted = logits_with(model.path(), None).0;
    assert_eq!(logits(model.path()), wanted);
    let (copy, whole) = (copies().remove(0), std::fs::read(&copies()[0]).unwrap());

    for length in [0, 40, whole.len() / 2] {
        std::fs::write(&copy, &whole[..length]).unwrap();
        assert_eq!(logits(model.path()), wanted);
    }
    // Zeros in the copy show that it is read, until the model's file changes.
    let half = whole.len() / 2;
    std::fs::write(&copy, [&whole[..half], &vec![0; whole.len() - half]].concat()).unwrap();
    assert_ne!(logits(model.path()), wanted);
    let weights = std::fs::File::options().write(true).open(model.path().join("model.safetensors"));
    weights.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(logits(model.path()), wanted);

    let (unwritable, notes) = logits_with(model.path(), Some(copy.clone()));
    assert!(unwritable == wanted && notes.contains("quantised at each launch"), "{notes}");
    drop(model);
    logits(&fixture("tiny-qwen3"));
    assert!(copies().len() == 1 && !copy.exists());
}

#[test]
fn the_models_own_head_drafts_with_no_training() {
    let own = |heads: &str| {
        load(&LoadOptions { heads: Some(heads.into()), ..options(&fixture("tiny-qwen3"), None) })
    };
    let mut engine = own("own:5,3").unwrap();
    assert_eq!(engine.heads().depths(), [3, 5]);
    let thresholds = vec![None, Some(f32::INFINITY)];
    let levels = vec![crate::draft::calibration::Level { accuracy: 0.6, thresholds }];
    engine.use_calibration(crate::draft::calibration::Calibration { levels, ..Default::default() });
    assert!(
        assert_follows_transformers(&mut engine, &cases("tiny-qwen3")[0], Some(EAGER)).heads[1]
            .accepted
            > 0
    );
    for heads in ["own:0", "own:6", "own:x", "own:"] {
        assert_refused(own(heads), &["depths 1 to 5"]);
    }
}

#[test]
fn a_model_that_cannot_fit_is_refused_with_the_context_that_would() {
    let folder = copy_of("tiny-qwen3");
    edit_json(folder.path(), "config.json", json!({"max_position_embeddings": 1 << 24}));
    let (checkpoint, options) = (
        crate::weights::checkpoint::Checkpoint::open(folder.path()).unwrap(),
        options(folder.path(), None),
    );
    let room = crate::model::placement::FreeMemory { ram: 500_000_000, vram: None };
    let plan = |context| {
        crate::load::fit::plan_that_fits(
            &LoadOptions { context, ..options.clone() },
            &checkpoint,
            room,
            &|_| Ok(0),
            Default::default(),
        )
    };
    assert_eq!(plan(None).unwrap().context, 8192);
    assert_refused(plan(Some(1 << 24)), &["500 MB is free", "It would fit with a context of"]);
}

#[test]
fn an_ollama_file_with_no_template_chats_by_the_one_that_ollama_keeps_beside_it() {
    let (folder, mut bytes) =
        (tempfile::tempdir().unwrap(), std::fs::read(fixture("gguf/tiny-qwen3.gguf")).unwrap());
    let at = bytes.windows(13).position(|key| key == b"chat_template").unwrap();
    bytes[at] = b'_';
    let [blobs, manifests] = ["blobs", "manifests"].map(|name| folder.path().join(name));
    std::fs::create_dir(&blobs).unwrap();
    std::fs::create_dir(&manifests).unwrap();
    let path = blobs.join("sha256-01");
    std::fs::write(&path, bytes).unwrap();
    let loaded = || load(&options(&path, None)).unwrap();
    assert!(loaded().notes().iter().any(|note| note.starts_with("Completion mode")));

    std::fs::write(blobs.join("sha256-02"), "<|im_start|>user {{ .Prompt }}").unwrap();
    let manifest = serde_json::json!({"layers": [
        {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:01"},
        {"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:02"},
    ]});
    std::fs::write(manifests.join("latest"), manifest.to_string()).unwrap();
    let engine = loaded();
    let template = engine.tokenizer().template().unwrap();
    let text = template.render(&[Message::new(Role::User, "Hi")], false).unwrap();
    assert_eq!(text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
}
