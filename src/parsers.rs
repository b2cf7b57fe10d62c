//! Every file format that dssd parses, behind one door for the property tests and for the fuzzer.
//!
//! Each reader also uses what it read, because a value that parses can still panic or hang later.

use std::path::{Path, PathBuf};

use crate::base::error::{IoContext, Result};
use crate::base::watch::Watch;
use crate::bench::sweep::Sweep;
use crate::device::DeviceChoice;
use crate::draft::store::HeadsSet;
use crate::engine::Engine;
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::hub::Hub;
use crate::load::LoadOptions;
use crate::report::export::export;
use crate::serve::tune::Profile;
use crate::text::EncodedPrompt;
use crate::text::prompts::read_prompts;

/// One format's reader.
pub struct Parser {
    /// As `fuzz/run.sh` takes it.
    pub name: &'static str,
    /// A sound file, under `tests/fixtures`.
    sample: &'static str,
    read: fn(&Path) -> Result<()>,
}

const fn parser(name: &'static str, sample: &'static str, read: fn(&Path) -> Result<()>) -> Parser {
    Parser { name, sample, read }
}

/// Every format that is parsed by code of this project's.
pub const PARSERS: &[Parser] = &[
    parser("prompts", "prompts-sample.txt", read_prompts_in_every_format),
    parser("saved-run", "saved-run-v2.json", read_saved_run),
    #[cfg(feature = "gui")]
    parser("recording", "recording-v1.json", crate::gui::read_recording),
    parser("profile", "profile-v1.json", read_profile),
    #[cfg(feature = "gui")]
    parser("chat", "chat-v2.jsonl", crate::gui::read_chat),
    parser("harvest", "harvest-v1.bin", read_training_data),
    parser("heads", "heads-v1/heads.safetensors", read_heads),
    parser("gguf", "gguf/tiny-qwen2.gguf", |path| reply(&mut load(path)?)),
];

impl Parser {
    /// A sound file of this format.
    pub fn sample(&self) -> PathBuf {
        fixture(self.sample)
    }

    /// Whether the bytes were accepted. A refusal is as good an outcome, and a panic is a fault.
    pub fn accepts(&self, bytes: &[u8]) -> bool {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join(self.sample().file_name().unwrap_or_default());
        std::fs::write(&path, bytes).expect("room for a small file");
        (self.read)(&path).is_ok()
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn load(model: &Path) -> Result<Engine> {
    let options = LoadOptions {
        model: model.to_string_lossy().into(),
        heads: Some("none".into()),
        draft_model: Some("none".into()),
        device: DeviceChoice::Cpu,
        threads: Some(1),
        context: Some(64),
        ..LoadOptions::default()
    };
    let hub = Hub::from_variables(|name| (name == "HF_HUB_OFFLINE").then(|| "1".into()));
    Engine::load(&options, &hub, &Watch::default())
}

/// Runs `job` on a sound model, which is loaded once.
fn with_engine(job: impl FnOnce(&mut Engine) -> Result<()>) -> Result<()> {
    thread_local! {
        static ENGINE: std::cell::RefCell<Engine> =
            load(&fixture("tiny-qwen3")).expect("the fixture loads").into();
    }
    ENGINE.with_borrow_mut(job)
}

fn reply(engine: &mut Engine) -> Result<()> {
    let tokens = engine.parts().tokenizer.encode("Hi", false)?;
    let request = Request::greedy(
        4,
        Some(Drafting { accuracy: Accuracy::Level(0.75), ungated: true, ..Drafting::AUTO }),
    );
    engine
        .generate(&EncodedPrompt::from(&tokens[..]), &request, &Watch::default(), &mut |_| {})
        .map(drop)
}

fn read_prompts_in_every_format(path: &Path) -> Result<()> {
    for extension in ["csv", "tsv", "json"] {
        let copy = path.with_extension(extension);
        std::fs::copy(path, &copy).writing(&copy)?;
        read_prompts(&copy).ok();
    }
    read_prompts(path).map(drop)
}

fn read_saved_run(path: &Path) -> Result<()> {
    let sweep = Sweep::open(path)?;
    ["csv", "svg"].iter().try_for_each(|extension| export(&sweep, &path.with_extension(extension)))
}

fn read_profile(path: &Path) -> Result<()> {
    let profile = Profile::open(path)?;
    let request = Request::greedy(4, profile.drafting);
    with_engine(|engine| {
        engine
            .generate(&EncodedPrompt::from(&[1, 2][..]), &request, &Watch::default(), &mut |_| {})
            .map(drop)
    })
}

fn read_training_data(path: &Path) -> Result<()> {
    with_engine(|engine| crate::train::survey_data(path, engine.model()))
}

fn read_heads(path: &Path) -> Result<()> {
    with_engine(|engine| {
        engine.use_heads(&HeadsSet::in_folder(path.with_file_name(""))?)?;
        reply(engine)
    })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use proptest::prelude::*;

    use super::PARSERS;
    use crate::testing::{damage, seeded};

    const EXTREMES: [&str; 10] = [
        "0",
        "-1",
        "999",
        "4294967295",
        "18446744073709551615",
        "1e39",
        "1e308",
        "-1e308",
        "1e-320",
        "null",
    ];
    /// A binary file's structure is all near its start.
    const HEADER_BYTES: usize = 12_000;

    fn numbers_in(bytes: &[u8]) -> Vec<Range<usize>> {
        let is_part = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        let (mut numbers, mut start) = (Vec::new(), 0);
        for run in bytes.chunk_by(|a, b| is_part(a) == is_part(b)) {
            numbers.extend(run[0].is_ascii_digit().then_some(start..start + run.len()));
            start += run.len();
        }
        numbers
    }

    #[test]
    fn no_parser_panics_on_a_damaged_or_cut_file() {
        for parser in PARSERS {
            let sound = std::fs::read(parser.sample()).unwrap();
            assert!(parser.accepts(&sound), "{} refuses its sample", parser.name);
            let edits = proptest::collection::vec((0..HEADER_BYTES, any::<u8>()), 1..4);
            let length = prop_oneof![4 => Just(sound.len()), 1 => 0..sound.len()];
            let refusals = std::cell::Cell::new(0);
            proptest!(seeded(100), |(edits in edits, length in length)| {
                refusals.update(|count| count + usize::from(!parser.accepts(&damage(&sound, &edits)[..length])));
            });
            assert!(refusals.get() > 0, "{} accepts anything", parser.name);
        }
    }

    #[test]
    fn no_parser_panics_or_hangs_on_an_extreme_number() {
        for parser in PARSERS {
            let sound = std::fs::read(parser.sample()).unwrap();
            if std::str::from_utf8(&sound).is_err() {
                continue;
            }
            let (numbers, accepted) = (numbers_in(&sound), std::cell::Cell::new(0));
            proptest!(seeded(400), |(number in 0..numbers.len(), extreme in 0..EXTREMES.len())| {
                let mut bytes = sound.clone();
                bytes.splice(numbers[number].clone(), EXTREMES[extreme].bytes());
                accepted.update(|count| count + usize::from(parser.accepts(&bytes)));
            });
            assert!(accepted.get() > 0, "{} never got past its parser", parser.name);
        }
    }
}
