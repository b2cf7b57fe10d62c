//! These need a GPU, or the emulated one: see `docs/gpu.md`.

use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::device::DeviceChoice;
use crate::engine::request::Request;
use crate::engine::{Engine, LoadOptions};
use crate::model::tests::{all_logits, random_tokens, reference_model};
use crate::sample::Sampler;
use crate::testing::*;

fn on_gpu(name: &str, heads: &str, vram: Option<u64>) -> Engine {
    let options = options(&fixture(name), Some(&fixture(heads)));
    load(&LoadOptions { device: DeviceChoice::Cuda, vram, ..options }).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernels_pass_dssd_check() {
    let findings =
        crate::inspect::check::check(&LoadOptions::default(), &Watch::default()).unwrap();
    let failed: Vec<_> = findings
        .iter()
        .filter(|finding| !finding.passed)
        .map(|finding| (&finding.check, finding.error))
        .collect();
    assert!(findings.len() == 38 && failed.is_empty(), "{failed:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_logits_follow_the_reference_past_one_cache_segment() {
    for name in ALL_MODELS {
        let (mut engine, tokens) =
            (on_gpu(name, &format!("{name}/heads"), None), random_tokens(135));
        let wanted = all_logits(&mut reference_model(name), &tokens, 45, 1);
        assert_close(&all_logits(engine.parts().model, &tokens, 45, 1), &wanted, 0.02);
        assert_close(
            &first_logits(&mut engine, &cases(name)[0].prompt_ids),
            &cases(name)[0].first_logits,
            LOGIT_TOLERANCE,
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_replies_follow_transformers_and_its_heads_draft_as_the_cpus_do() {
    for (name, heads) in [("tiny-llama3", "tiny-llama3/heads"), ("tiny-qwen3", "heads-v1")] {
        let (mut engine, case) = (on_gpu(name, heads, None), &cases(name)[0]);
        assert!(engine.plan().fully_offloaded && engine.device().starts_with("cuda"));
        let [full, early] = [None, Some(EAGER)]
            .map(|drafting| assert_follows_transformers(&mut engine, case, drafting));
        assert!(is_identical(&full, &early) && early.stats.drafted > 0);

        let mut on_cpu = load(&options(&fixture(name), Some(&fixture(heads)))).unwrap();
        let sampler = Sampler { temperature: 0.5, ..Sampler::GREEDY };
        let sampled = Request { sampler, ..request(14, Some(EAGER)) };
        let [own, wanted] = [&mut engine, &mut on_cpu].map(|engine| {
            let tokens = generate(engine, &case.prompt_ids, &sampled).tokens;
            tokens
                .into_iter()
                .flat_map(|token| token.looks)
                .filter_map(|look| look.guess.zip(look.uncertainty))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        });
        assert!(own.0 == wanted.0 && own.0.len() > 5, "{own:?}, not {wanted:?}");
        assert_close(&own.1, &wanted.1, 0.03);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_and_cpu_share_a_model_as_planned_and_early_exit_stays_exact() {
    let whole = on_gpu("tiny-qwen3", "heads-v1", None).plan().vram_bytes;
    let mut engine = on_gpu("tiny-qwen3", "heads-v1", Some((whole - 500_000) * 10 / 9));
    let on_cpu = engine.model().host_layers();
    assert!((1..6).contains(&on_cpu) && on_cpu + engine.plan().gpu_layers == 6);
    let case = &cases("tiny-qwen3")[0];
    let [full, early] = [None, Some(EAGER)]
        .map(|drafting| assert_follows_transformers(&mut engine, case, drafting));
    assert!(is_identical(&full, &early) && early.stats.drafted > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_runs_a_draft_model_too() {
    let model = fixture("tiny-qwen3");
    let draft_model = Some(model.to_string_lossy().into_owned());
    let options = LoadOptions { device: DeviceChoice::Cuda, draft_model, ..options(&model, None) };
    let (mut engine, case) = (load(&options).unwrap(), &cases("tiny-qwen3")[0]);
    let [full, early] = [None, Some(EAGER)]
        .map(|drafting| generate(&mut engine, &case.prompt_ids, &request(12, drafting)));
    assert!(is_identical(&full, &early) && early.draft_model.unwrap().accepted > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_writes_the_data_that_heads_are_trained_on() {
    let (mut engine, out) = (on_gpu("tiny-qwen3", "heads-v1", None), tempfile::tempdir().unwrap());
    let (prompts, time) = (out.path().join("prompts.txt"), std::time::Duration::from_millis(100));
    let chat = |prompt| {
        format!(
            r#"{{"messages": [{{"role": "user", "content": "{prompt}"}}, {{"role": "assistant", "content": "A short reply."}}]}}"#
        )
    };
    std::fs::write(&prompts, ["One", "Two", "Three"].map(chat).join("\n")).unwrap();
    let data = crate::train::Data::new(Some(
        crate::text::prompts::read_prompts(&prompts).unwrap().prompts,
    ));
    let job = crate::train::Job {
        data,
        out: out.path().into(),
        time,
        tokens: None,
        keep_data: false,
        width: 32,
        store: None,
    };
    assert!(
        crate::train::train(&mut engine, &job, &Watch::default())
            .unwrap()
            .card
            .data
            .training_tokens
            > 0
    );
}
