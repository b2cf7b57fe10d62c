//! Streams a reply with its drafted tokens in brackets, and then measures the speedup.
//!
//!     cargo run --release --example stream -- "Why is the sky blue?"

use std::ops::ControlFlow;

use dssd::{Event, Model, Settings, Source};

fn main() -> Result<(), dssd::Error> {
    let prompt = std::env::args().nth(1).unwrap_or_else(|| "Why is the sky blue?".into());
    let mut model = Model::load("SmolLM2-135M-Instruct")?;
    let mut settings = Settings::default();
    settings.max_tokens = 64;

    model.generate(&prompt, &settings, |event| {
        match event {
            Event::Committed(token) if token.source == Source::Full => print!("{}", token.text),
            Event::Committed(token) => print!("[{}]", token.text),
            _ => {}
        }
        ControlFlow::Continue(())
    })?;

    if let Some(speedup) = model.compare(&[&prompt], &settings)?.speedup {
        println!("\n\nEarly exit ran at {speedup:.2} times the full model's rate.");
    }
    Ok(())
}
