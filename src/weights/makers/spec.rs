//! What makers' heads read of a model, and how their own layers are shaped.

use std::path::Path;

use serde_json::json;

use super::MakersFormat;
use crate::base::error::{Error, Result};
use crate::base::files::read_json;
use crate::weights::architecture::makers::{ASSISTANT, DFLASH, EAGLE3};
use crate::weights::architecture::{ALL, Architecture};
use crate::weights::checkpoint::Headers;
use crate::weights::config::Config;
use crate::weights::gguf_config::Keys;
use crate::weights::layer_spec::{AttentionSpec, KvSource, LayerSpec};
use crate::weights::settings::{MOST_POSITIONS, Settings, unsupported};

const MOST_BLOCK_ROWS: usize = 64;
const MOST_TAPS: usize = 32;
/// Settings that would change the arithmetic, each with the value that changes nothing.
const NOT_BUILT: [(&str, f64); 4] = [
    ("input_embedding_scale", 1.0),
    ("output_multiplier", 1.0),
    ("attention_value_scale", 1.0),
    ("final_logit_softcapping", 0.0),
];

#[derive(Clone, Debug, Default)]
pub struct MakersSpec {
    /// The depths whose hidden states they read. At the model's last depth, that is after its final norm.
    pub taps: Vec<usize>,
    /// Of DFlash and DSpark.
    pub block: BlockSpec,
    /// EAGLE-3's layer adds to its normed input.
    pub norm_before_residual: bool,
    /// EAGLE-3's next step takes its state after the final norm.
    pub norm_output: bool,
    /// How many clusters of tokens the assistant scores.
    pub scored_clusters: usize,
    /// The model that their files name, if any.
    pub made_for: Option<String>,
    /// Why they cannot draft for the model that they were opened with.
    pub misfit: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct BlockSpec {
    pub rows: usize,
    pub mask_token: u32,
    /// Each row guesses the token after its position. Otherwise it guesses its own, and the first is idle.
    pub guesses_next: bool,
    /// For each layer, whether a row is blind to the block's later rows.
    pub is_causal: Vec<bool>,
}

impl MakersSpec {
    /// With the config of the heads' own layers.
    pub(super) fn read(
        format: MakersFormat,
        path: &Path,
        headers: &Headers,
        target: &Config,
    ) -> Result<(Self, Config)> {
        let architecture = match format {
            MakersFormat::Mtp => return Ok(Self::of_mtp(headers, target)),
            MakersFormat::Eagle3 => &EAGLE3,
            MakersFormat::DFlash | MakersFormat::DSpark => &DFLASH,
            MakersFormat::Assistant => &ASSISTANT,
        };
        let in_file = |problem: String| Error::file(path, problem);
        let settings = match &headers.gguf {
            Some(metadata) => {
                let keys = Keys::new(metadata, &headers.tensors, architecture);
                keys.refuse_what_is_not_built().and_then(|()| keys.settings()).map_err(in_file)?
            }
            None => flattened(Settings::new(read_json(&path.join("config.json"))?)),
        };
        Self::of_settings(format, architecture, settings, headers, target).map_err(in_file)
    }

    /// Its layer is like the model's last one with attention.
    fn of_mtp(headers: &Headers, target: &Config) -> (Self, Config) {
        let last = target.layers.iter().rfind(|layer| layer.attention().is_some());
        let config = Config {
            layers: last.into_iter().cloned().collect(),
            norms_are_offset: headers.gguf.is_none(),
            ..target.clone()
        };
        let mut tensors = headers.tensors.by_name.iter();
        let norm = tensors.find(|(name, _)| {
            name.ends_with("pre_fc_norm_hidden.weight") || name.ends_with("hnorm.weight")
        });
        let fits = norm.is_some_and(|(_, info)| info.shape == [target.hidden_size])
            && last.is_some()
            && target.architecture.name.starts_with("qwen3_5");
        let misfit = (!fits).then(|| "they are a layer of another Qwen3.5".into());
        (Self { taps: vec![target.layers.len()], misfit, ..Self::default() }, config)
    }

    fn of_settings(
        format: MakersFormat,
        architecture: &'static Architecture,
        mut settings: Settings,
        headers: &Headers,
        target: &Config,
    ) -> Result<(Self, Config), String> {
        for (key, harmless) in NOT_BUILT {
            if settings.get::<f64>(key)?.is_some_and(|value| value != harmless) {
                return Err(unsupported(key));
            }
        }
        if settings.get("rope_is_neox_style")? == Some(false) {
            return Err(unsupported("rope_is_neox_style"));
        }
        // The assistant's layers all read the model's cache, which its own config cannot name.
        settings.update(Settings::of(json!({"num_kv_shared_layers": 0})));
        let mut config = Config::from_settings(architecture, &settings, Default::default())?;
        let verifier = settings.inner("speculators_config").inner("verifier");
        let mut spec = Self {
            taps: taps(format, &settings, config.layers.len(), target.layers.len())?,
            norm_before_residual: settings.flag("norm_before_residual")?,
            norm_output: settings.flag("norm_output")?,
            scored_clusters: settings.size_or("centroid_intermediate_top_k", 32, 4096)?,
            made_for: verifier.get("name_or_path")?.or(settings.get("target_model_name_or_path")?),
            ..Self::default()
        };
        spec.misfit = spec.misfit_of_shapes(&settings, &config, target)?;
        config.vocab_size = target.vocab_size;
        if format == MakersFormat::Assistant {
            spec.misfit = spec.misfit.or(share_caches(&mut config, target));
        }
        if format == MakersFormat::Assistant || spec.misfit.is_some() {
            return Ok((spec, config));
        }

        let has_head_norms = headers.tensors.by_name.keys().any(|name| name.contains("q_norm"));
        let windows = windows(&settings, config.layers.len())?;
        if format != MakersFormat::Eagle3 {
            spec.block = BlockSpec::read(format, &settings, &windows, target)?;
        }
        for (index, attention) in config.attentions().enumerate() {
            attention.has_head_norms = has_head_norms;
            // A block's window counts only the positions before the block.
            let own_rows = match spec.block.is_causal.get(index) {
                Some(true) => 1,
                _ => spec.block.rows,
            };
            attention.window = windows[index].map(|window| window + own_rows);
        }
        Ok((spec, config))
    }

    fn misfit_of_shapes(
        &self,
        settings: &Settings,
        own: &Config,
        target: &Config,
    ) -> Result<Option<String>, String> {
        let width = settings.get("backbone_hidden_size")?.or(settings.get("target_hidden_size")?);
        let deepest = self.taps.iter().copied().fold(target.layers.len(), usize::max);
        // A GGUF file with no embeddings does not say how many tokens there are.
        let vocab_size = if own.vocab_size > 1 { own.vocab_size } else { target.vocab_size };
        let sizes = [
            ("a hidden size of", width.unwrap_or(own.hidden_size), target.hidden_size),
            ("a vocabulary of", vocab_size, target.vocab_size),
            (
                "a depth of",
                settings.get("num_target_layers")?.unwrap_or(deepest),
                target.layers.len(),
            ),
            ("a depth of", deepest, target.layers.len()),
        ];
        if let Some((what, wanted, found)) = sizes.iter().find(|(_, wanted, found)| wanted != found)
        {
            return Ok(Some(format!("they need {what} {wanted}, and it has {found}")));
        }
        // A fine-tune can be called anything, so only a name from another family counts against them.
        let name = self.made_for.as_deref().unwrap_or_default().to_lowercase();
        let is_foreign = !name.contains(target.architecture.family)
            && ALL.iter().any(|other| name.contains(other.family));
        Ok(is_foreign.then(|| "it is of another family".into()))
    }
}

impl BlockSpec {
    fn read(
        format: MakersFormat,
        settings: &Settings,
        windows: &[Option<usize>],
        target: &Config,
    ) -> Result<Self, String> {
        let mask_token: u32 = settings.need("mask_token_id")?;
        if mask_token as usize >= target.vocab_size {
            return Err("`mask_token_id` is no token of this model. Use its own heads.".into());
        }
        let is_causal = settings.flag("is_causal")? || settings.flag("causal")?;
        let is_from_speculators = settings.has("transformer_layer_config");
        let windows_are_causal =
            is_from_speculators && !settings.flag("sliding_window_non_causal")?;
        // DeepSpec's DFlash is a DSpark with no Markov head, and drafts as one.
        let is_from_deepspec = settings.has("num_anchors") && !is_from_speculators;
        let usual = format == MakersFormat::DSpark || is_from_deepspec;
        let guesses_next = settings.get("sample_from_anchor")?.unwrap_or(usual);
        Ok(Self {
            rows: settings.size("block_size", MOST_BLOCK_ROWS)?,
            mask_token,
            guesses_next,
            is_causal: windows
                .iter()
                .map(|window| is_causal || window.is_some() && windows_are_causal)
                .collect(),
        })
    }
}

/// Each publisher nests some keys under a name of its own.
fn flattened(mut settings: Settings) -> Settings {
    for key in ["transformer_layer_config", "text_config", "dflash_config"] {
        settings.update(settings.inner(key));
    }
    settings
}

/// Some publishers count the layers that have run, and others name the last of them, from 0.
fn taps(
    format: MakersFormat,
    settings: &Settings,
    own_layers: usize,
    layers: usize,
) -> Result<Vec<usize>, String> {
    const EAGLE_KEY: &str = "eagle_aux_hidden_state_layer_ids";
    let counted: Option<Vec<usize>> =
        settings.get("aux_hidden_state_layer_ids")?.or(settings.get(EAGLE_KEY)?);
    let named: Option<Vec<i32>> =
        settings.get("target_layer_ids")?.or(settings.inner("eagle_config").get(EAGLE_KEY)?);
    let taps = match (format, named, counted) {
        (MakersFormat::Assistant, ..) => vec![layers],
        (_, Some(named), _) => named.iter().map(|&layer| (i64::from(layer) + 1) as usize).collect(),
        (_, _, Some(counted)) => counted,
        (MakersFormat::Eagle3, ..) => vec![2, layers / 2, layers.saturating_sub(3)],
        _ if own_layers == 1 => vec![layers / 2 + 1],
        _ => {
            let spacing = layers.saturating_sub(4) as f64 / (own_layers - 1) as f64;
            let layer = |index: usize| (1.0 + index as f64 * spacing).round_ties_even() as usize;
            (0..own_layers).map(|index| layer(index) + 1).collect()
        }
    };
    if !(1..=MOST_TAPS).contains(&taps.len()) {
        return Err(format!("they must read 1 to {MOST_TAPS} layers. Download the file again."));
    }
    Ok(taps)
}

fn windows(settings: &Settings, layers: usize) -> Result<Vec<Option<usize>>, String> {
    let types: Vec<String> = settings.get("layer_types")?.unwrap_or_default();
    let window = |layer: usize| match types.get(layer).map(String::as_str) {
        Some("sliding_attention") => settings.optional_size("sliding_window", MOST_POSITIONS),
        _ => Ok(None),
    };
    (0..layers).map(window).collect()
}

/// Has each layer read the model's last cache of its own kind, sliding or full. Returns why one cannot.
fn share_caches(config: &mut Config, target: &Config) -> Option<String> {
    for own in config.attentions() {
        let is_source = |layer: &LayerSpec| {
            let is_alike = |other: &AttentionSpec| other.window.is_some() == own.window.is_some();
            layer.attention().is_some_and(|other| other.stores_kv() && is_alike(other))
        };
        let has_its_shape = |&layer: &usize| {
            let other = target.layers[layer].attention();
            other.is_some_and(|other| {
                (other.kv_heads, other.head_dim) == (own.kv_heads, own.head_dim)
            })
        };
        let Some(source) = target.layers.iter().rposition(is_source).filter(has_its_shape) else {
            return Some("its KV cache has another shape".into());
        };
        own.kv = KvSource::Layer(source);
        // Its window reaches this far back from the last verified position, as in transformers.
        own.window = own.window.map(|window| window + 1);
    }
    None
}
