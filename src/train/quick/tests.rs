use std::ops::ControlFlow;

use super::*;
use crate::bench::compare::is_identical;
use crate::engine::request::{Drafting, Request};
use crate::load::LoadOptions;
use crate::sample::Sampler;
use crate::testing::*;
use crate::weights::precision::Precision;

fn load_in(home: &Path, precision: Precision) -> Engine {
    model_in("tiny-qwen3", home, precision)
}

fn model_in(name: &str, home: &Path, precision: Precision) -> Engine {
    let options = LoadOptions { heads: None, precision, ..options(&fixture(name), None) };
    let mut hub = offline_hub();
    hub.data_home = Some(home.into());
    Engine::load(&options, &hub, &Watch::default()).unwrap()
}

#[test]
fn they_resume_after_a_cancel_are_stored_by_precision_and_change_no_reply() {
    let home = tempfile::tempdir().unwrap();
    let mut engine = load_in(home.path(), Precision::Native);
    let folder = engine.missing_quick_heads().unwrap().to_owned();
    let stop_if = |is_due| if is_due { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let halfway = Watch::until(move |progress| stop_if(progress.done >= 40));
    assert!(matches!(make(&mut engine, &halfway), Err(Error::Cancelled)));
    let from_the_start = Watch::until(move |progress| stop_if(progress.done < 40));
    make(&mut engine, &from_the_start).unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);

    assert!(load_in(home.path(), Precision::Q8).missing_quick_heads().is_some());
    let mut engine = load_in(home.path(), Precision::Native);
    assert_eq!(engine.heads().depths(), [4, 5]);
    let prompt = cases("tiny-qwen3").remove(0).prompt_ids;
    for temperature in [0.0, 0.8] {
        let sampler = Sampler { temperature, ..Sampler::GREEDY };
        let [full, early] = [None, Some(Drafting { lookup: false, ..EAGER })].map(|drafting| {
            generate(&mut engine, &prompt, &Request { sampler, ..request(100, drafting) })
        });
        assert!(is_identical(&full, &early) && early.stats.accepted > 0);
    }

    std::fs::write(folder.join(file::FILE), "damaged").unwrap();
    assert!(load_in(home.path(), Precision::Native).missing_quick_heads().is_some());
}

#[test]
fn a_store_that_cannot_be_written_costs_only_the_heads() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("heads"), "not a folder").unwrap();
    let mut engine = load_in(home.path(), Precision::Native);
    make_or_go_without(&mut engine, &Watch::default()).unwrap();
    assert!(engine.notes()[0].starts_with("Going on without exit heads: cannot write"));
}

#[test]
fn every_chat_of_the_corpus_has_a_reply_and_none_is_a_benchmark_prompt() {
    let benchmark = crate::text::prompts::built_in_prompts();
    for chat in PromptsFile::parse(CORPUS, "jsonl").unwrap().prompts {
        assert!(chat.reply.is_some() && benchmark.iter().all(|own| own.messages != chat.messages));
    }
}

#[test]
fn they_draft_for_experts_recurrent_layers_and_shared_caches() {
    for name in ["tiny-granite-moe", "tiny-qwen3.5", "tiny-gemma4"] {
        let home = tempfile::tempdir().unwrap();
        let mut engine = model_in(name, home.path(), Precision::Native);
        make(&mut engine, &Watch::default()).unwrap();
        let prompt = cases(name).remove(2).prompt_ids;
        let [full, early] = [None, Some(Drafting { lookup: false, ..EAGER })].map(|drafting| {
            generate(&mut engine, &prompt, &Request { ignore_eos: true, ..request(200, drafting) })
        });
        assert!(is_identical(&full, &early) && early.stats.accepted > 0, "{name}");
    }
}
