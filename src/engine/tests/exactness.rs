//! Drafting against the full model.

use super::*;
use crate::load::Loaded;

/// Keeps the logits of each row that the decoder goes on from.
struct Recorder<'a, 'b> {
    session: Session<'a, 'b>,
    latest: Vec<Vec<u32>>,
    kept: Vec<Vec<u32>>,
}

impl Target for Recorder<'_, '_> {
    fn layers(&self) -> usize {
        self.session.layers()
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        self.session.start_row(row, token, position)
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.session.run_layer(layer, rows)
    }

    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe> {
        self.session.probe(source, row, context)
    }

    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>> {
        let logits = self.session.runner.model.logits(&rows.clone().collect::<Vec<_>>())?;
        self.latest =
            logits.chunks(logits.len() / rows.len()).map(bytemuck::pod_collect_to_vec).collect();
        self.session.draw(rows, position)
    }

    fn keep(&mut self, rows: Range<usize>, length: usize) -> Result<()> {
        self.kept.extend(self.latest.drain(rows.clone()));
        self.session.keep(rows, length)
    }

    fn costs(&mut self, position: usize) -> Costs {
        self.session.costs(position)
    }
}

/// The bits of the logits behind each token, and how many drafts were kept and rejected.
pub(super) fn logits_behind_reply(
    engine: &mut Engine,
    prompt: &[u32],
    sampler: Sampler,
    drafting: Option<Drafting>,
) -> (Vec<Vec<u32>>, [usize; 2]) {
    let (
        Engine { loaded: Loaded { model, drafters, draft_model, plan, tokenizer, .. }, costs },
        watch,
    ) = (engine, &Watch::default());
    let mut runner = Runner {
        model: model.borrow_cache(1, 512).unwrap(),
        drafters,
        draft_model,
        costs,
        plan,
        fallback: &mut None,
        watch,
    };
    let request = Request { sampler, ..request(200, drafting) };
    let (mut slot, mut decoder) = runner.begin(0, prompt.into(), &request, tokenizer, 512);
    decoder.end_tokens.clear();
    let mut session = runner.session(&mut slot, 0, SharedStep::ALONE);
    session.runner.model.prefill(0, &prompt[..prompt.len() - 1], watch).unwrap();
    session.start_row(0, prompt[prompt.len() - 1], prompt.len() - 1).unwrap();
    (0..6).for_each(|layer| session.run_layer(layer, 0..1).unwrap());
    let mut target = Recorder { session, latest: Vec::new(), kept: Vec::new() };

    let mut counts = [0, 0];
    let mut listener = |step| {
        if let Step::Committed { exit, rejected } = step {
            counts[0] += usize::from(exit.source != Source::Full);
            counts[1] += usize::from(rejected.is_some());
        }
        Ok(None)
    };
    let drawn = target.draw(0..1, prompt.len()).unwrap();
    decoder.commit(&mut target, &[], &drawn, &mut listener).unwrap();
    while target.kept.len() < 70 {
        decoder.round(&mut target, &mut listener).unwrap();
    }
    (target.kept[..70].to_vec(), counts)
}

#[test]
fn early_exit_has_the_full_models_logits_to_the_bit() {
    let sets = [
        ("tiny-llama3", "tiny-llama3/heads"),
        ("tiny-qwen3", "tiny-qwen3/heads"),
        ("tiny-qwen3", "heads-v1"),
        ("tiny-qwen3", "heads-v2"),
        ("tiny-qwen3", "heads-v3"),
    ];
    let sets = sets.map(|(name, heads)| (name, heads.to_owned()));
    for (name, heads) in
        sets.into_iter().chain(FAMILIES.map(|name| (name, format!("{name}/heads"))))
    {
        // With its reply, this prompt crosses from one segment of the cache into the next.
        let prompt = cases(name)[2].prompt_ids.repeat(3)[..225].to_vec();
        let mut totals = [0, 0];
        for (temperature, seed, threads) in [(0.0, 0, 2), (0.7, 1, 1), (1.2, 2, 3)] {
            let sampler = Sampler { temperature, seed, ..Sampler::GREEDY };
            let (wanted, _) = logits_behind_reply(&mut engine(name), &prompt, sampler, None);
            let options = LoadOptions {
                threads: Some(threads),
                context: None,
                ..options(&fixture(name), Some(&fixture(&heads)))
            };
            let mut engine = load(&options).unwrap();
            for drafting in [
                EAGER,
                Drafting { accuracy: Accuracy::Level(0.9), ..EAGER },
                Drafting { ungated: false, ..EAGER },
                AUTO,
            ] {
                let (logits, counts) =
                    logits_behind_reply(&mut engine, &prompt, sampler, Some(drafting));
                assert!(logits == wanted, "{heads}, {drafting:?}, seed {seed}");
                totals = [totals[0] + counts[0], totals[1] + counts[1]];
            }
        }
        assert!(totals[0] > 20 && totals[1] > 20, "{heads}: {totals:?} kept and rejected");
    }
}

#[test]
fn every_stopping_point_is_the_full_models() {
    let (mut engine, prompt) = (engine("tiny-llama3"), cases("tiny-llama3").remove(1).prompt_ids);
    let whole = generate(&mut engine, &prompt, &request(32, None));
    let stop_texts = whole
        .tokens
        .iter()
        .filter(|token| !token.text.is_empty())
        .map(|token| vec![token.text.clone()]);
    let requests = (1..32)
        .map(|limit| request(limit, None))
        .chain(stop_texts.map(|stop_texts| Request { stop_texts, ..request(32, None) }));
    for full in requests {
        let early =
            generate(&mut engine, &prompt, &Request { drafting: Some(EAGER), ..full.clone() });
        assert!(is_identical(&generate(&mut engine, &prompt, &full), &early), "{full:?}");
        if let [stop] = &full.stop_texts[..] {
            assert_eq!(Some(early.text.as_str()), whole.text.split(stop).next());
        }
    }
    engine.loaded.plan.context = prompt.len() + 7;
    let cut = generate(&mut engine, &prompt, &request(32, Some(EAGER)));
    assert_eq!((&ids(&cut)[..], cut.stop_reason), (&ids(&whole)[..7], StopReason::Context));
}

#[test]
fn a_6000_token_prompt_gives_the_same_reply() {
    let folder = copy_of("tiny-qwen3");
    edit_json(
        folder.path(),
        "config.json",
        json!({"max_position_embeddings": 131_072, "num_hidden_layers": 1}),
    );
    let mut engine = load(&options(folder.path(), None)).unwrap();
    assert_eq!(engine.context(), 8192);
    let prompt: Vec<u32> =
        cases("tiny-qwen3")[2].prompt_ids.iter().copied().cycle().take(6000).collect();
    let [full, early] =
        [None, Some(EAGER)].map(|drafting| generate(&mut engine, &prompt, &request(60, drafting)));
    assert!(is_identical(&full, &early) && early.stats.drafted > 0);
}
