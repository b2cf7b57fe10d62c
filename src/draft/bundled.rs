//! The heads that ship inside the binary.

use std::path::Path;

use crate::error::Result;
use crate::format::compact::CompactFile;

static BUNDLED: [&[u8]; 2] = [
    include_bytes!("../../checkpoints/smollm2-135m-instruct/heads.safetensors"),
    include_bytes!("../../checkpoints/smollm2-360m-instruct/heads.safetensors"),
];

pub fn find(fingerprint: &str) -> Result<Option<CompactFile<'static>>> {
    for bytes in BUNDLED {
        let file = CompactFile::parse(bytes, Path::new("the bundled heads"))?;
        if file.card.fingerprint == fingerprint {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

#[test]
fn bundled_heads_stand_at_three_depths_and_fit_in_24_mb() {
    let depths = BUNDLED.map(|bytes| {
        let card = CompactFile::parse(bytes, Path::new("")).unwrap().card;
        assert_eq!(find(&card.fingerprint).unwrap().unwrap().card, card);
        card.heads.iter().map(|head| head.depth).collect::<Vec<_>>()
    });
    assert_eq!(depths, [[0, 15, 22], [0, 16, 24]]);
    assert!(BUNDLED.iter().map(|bytes| bytes.len()).sum::<usize>() < 24_000_000);
}
