//! A GPU is used only if it is faster and right, and under `auto` it can never cost a reply.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{LoadOptions, Loaded, load};
use crate::base::error::{Error, Result};
use crate::base::output::write_atomically;
use crate::base::watch::Watch;
use crate::device::{Device, DeviceChoice};
use crate::draft::store::{HeadsSet, Identity};
use crate::hub::Hub;
use crate::model::{CHECK_VERSION, Model, Reference};

/// How to load the same model again, on the CPU.
#[derive(Clone)]
pub struct Fallback {
    pub options: LoadOptions,
    pub hub: Hub,
}

impl Fallback {
    /// There is none if the user demanded the GPU.
    pub fn new(options: &LoadOptions, hub: &Hub) -> Option<Self> {
        let on_cpu = LoadOptions { device: DeviceChoice::Cpu, ..options.clone() };
        (options.device == DeviceChoice::Auto).then(|| Self { options: on_cpu, hub: hub.clone() })
    }

    /// Loads a running model again, with the same context and heads.
    pub fn load(
        &self,
        problem: &str,
        context: usize,
        heads: &HeadsSet,
        watch: &Watch,
    ) -> Result<Loaded> {
        watch.note(&format!("{} The model is being loaded on the CPU.", note_of_fallback(problem)));
        let options = LoadOptions {
            context: Some(context),
            heads: Some("none".into()),
            ..self.options.clone()
        };
        let mut loaded = load(&options, &self.hub, watch)?;
        loaded.use_heads(heads).map(|()| loaded)
    }
}

pub fn note_of_fallback(problem: &str) -> String {
    format!("The GPU is not used: {problem}.")
}

/// Some cards pass for modern but have no tensor cores, and a tiny model gains from none.
pub fn expect_faster(
    gpu: &Arc<dyn Device>,
    reference: &Reference,
    choice: DeviceChoice,
) -> Result<()> {
    match reference.gpu_speedup(gpu)? {
        speedup if speedup < 1.0 && choice == DeviceChoice::Auto => Err(Error::Gpu(format!(
            "the CPU runs this model's layers {:.1} times as fast",
            speedup.recip()
        ))),
        _ => Ok(()),
    }
}

/// A pass is remembered as an empty file, whose name is a hash of all that it holds for.
pub fn verify_once(
    model: &mut Model,
    identity: &Identity,
    reference: &Reference,
    home: Option<&Path>,
    watch: &Watch,
) -> Result<()> {
    let Identity { fingerprint, variant, .. } = identity;
    let (device, types, on_host) =
        (model.device().signature(), reference.blueprint.encodings(), model.host_layers());
    let key = Sha256::digest(format!(
        "{CHECK_VERSION} {device} {fingerprint} {variant} {types:?} {on_host}"
    ));
    let marker: Option<PathBuf> =
        home.map(|home| home.join("checked-gpus").join(format!("{key:.32x}")));
    if !marker.as_ref().is_some_and(|marker| marker.exists()) {
        model.verify_gpu(reference, watch)?;
        // Where nothing can be written, the check is only made again.
        marker.and_then(|marker| write_atomically(&marker, b"").ok());
    }
    Ok(())
}
