//! Feeds one of dssd's parsers, which `DSSD_PARSER` names. `fuzz/run.sh` runs it on each.
#![no_main]

use std::sync::LazyLock;

use dssd::parsers::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("DSSD_PARSER").unwrap_or_default();
    PARSERS.iter().find(|parser| parser.name == name).expect("DSSD_PARSER names a parser")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER.accepts(bytes);
});
