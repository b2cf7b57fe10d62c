//! The heads that ship inside the binary.

use std::path::Path;

use crate::base::error::Result;
use crate::draft::compact::file::CompactFile;

static BUNDLED: [&[u8]; 3] = [
    include_bytes!("../../../checkpoints/smollm2-135m-instruct/heads.safetensors"),
    include_bytes!("../../../checkpoints/smollm2-360m-instruct/heads.safetensors"),
    include_bytes!("../../../checkpoints/smollm3-3b/heads.safetensors"),
];

pub fn find(fingerprint: &str) -> Result<Option<CompactFile<'static>>> {
    Ok(with_size(fingerprint)?.map(|(file, _)| file))
}

/// 0 if there are none for this model.
pub fn size(fingerprint: &str) -> Result<u64> {
    Ok(with_size(fingerprint)?.map_or(0, |(_, bytes)| bytes as u64))
}

/// Of the model with this Hub id, if heads are bundled for it.
pub fn fingerprint_of(repo: &str) -> Result<Option<String>> {
    Ok(all()?
        .into_iter()
        .find(|(file, _)| file.card.base_model == repo)
        .map(|(file, _)| file.card.fingerprint))
}

pub fn fingerprints() -> Result<Vec<String>> {
    Ok(all()?.into_iter().map(|(file, _)| file.card.fingerprint).collect())
}

fn all() -> Result<Vec<(CompactFile<'static>, usize)>> {
    BUNDLED
        .iter()
        .map(|bytes| Ok((CompactFile::parse(bytes, Path::new("the bundled heads"))?, bytes.len())))
        .collect()
}

fn with_size(fingerprint: &str) -> Result<Option<(CompactFile<'static>, usize)>> {
    Ok(all()?.into_iter().find(|(file, _)| file.card.fingerprint == fingerprint))
}

#[test]
fn bundled_heads_stand_at_depth_0_and_inner_layers_and_each_set_fits_in_25_mb() {
    let depths = BUNDLED.map(|bytes| {
        let card = CompactFile::parse(bytes, Path::new("")).unwrap().card;
        assert_eq!(find(&card.fingerprint).unwrap().unwrap().card, card);
        card.heads.iter().map(|head| head.depth).collect::<Vec<_>>()
    });
    assert_eq!(depths, [&[0, 15, 22][..], &[0, 16, 24], &[0, 18, 27, 32]]);
    assert!(BUNDLED.iter().all(|bytes| bytes.len() < 25_000_000));
}
