//! The back end in ordinary candle operations, a row at a time. Slow, and plainly right.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use candle_core::{D, DType, Device, Tensor};
use candle_nn::ops::{rms_norm_slow, softmax};

use super::{Backend, MAX_ROWS, Place};
use crate::base::error::Result;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::rope::Rope;

pub struct Reference {
    config: Config,
    tensors: HashMap<String, Tensor>,
    places: Vec<Place>,
    hidden: Vec<Vec<f32>>,
    /// By tap and row.
    tapped: HashMap<(usize, usize), Vec<f32>>,
    /// For each row, `[heads, head_dim]` queries, keys and values.
    projected: HashMap<usize, [Tensor; 3]>,
    /// By sequence and layer, each position's keys and values.
    cache: HashMap<(usize, usize), [Vec<Tensor>; 2]>,
    logits: Vec<f32>,
}

impl Reference {
    pub fn load(config: &Config, folder: &Path) -> Result<Self> {
        let mut tensors = HashMap::new();
        for path in Checkpoint::open(folder)?.shard_paths() {
            for (name, tensor) in candle_core::safetensors::load(path, &Device::Cpu)? {
                tensors.insert(
                    name.replace("model.", "").replace(".weight", ""),
                    tensor.to_dtype(DType::F32)?,
                );
            }
        }
        if config.tied_embeddings {
            tensors.insert("lm_head".into(), tensors["embed_tokens"].clone());
        }
        Ok(Self {
            config: config.clone(),
            tensors,
            places: vec![Place::default(); MAX_ROWS],
            hidden: vec![Vec::new(); MAX_ROWS],
            tapped: HashMap::new(),
            projected: HashMap::new(),
            cache: HashMap::new(),
            logits: Vec::new(),
        })
    }

    fn linear(&self, name: &str, input: &Tensor) -> Result<Tensor> {
        Ok(input.reshape((1, ()))?.matmul(&self.tensors[name].t()?)?)
    }

    fn normed(&self, name: &str, row: usize) -> Result<Tensor> {
        let hidden = Tensor::new(&self.hidden[row][..], &Device::Cpu)?;
        Ok(rms_norm_slow(&hidden, &self.tensors[name], self.config.norm_eps)?)
    }

    fn add_to_hidden(&mut self, row: usize, change: &Tensor) -> Result<()> {
        let change = change.flatten_all()?.to_vec1::<f32>()?;
        self.hidden[row].iter_mut().zip(change).for_each(|(value, change)| *value += change);
        Ok(())
    }

    fn norm_and_rotate(&self, norm: &str, heads: &Tensor, position: usize) -> Result<Tensor> {
        let heads = match self.tensors.get(norm) {
            Some(weight) => rms_norm_slow(heads, weight, self.config.norm_eps)?,
            None => heads.clone(),
        };
        let (sin, cos): (Vec<f32>, Vec<f32>) = Rope::new(&self.config).angles(position).unzip();
        let [sin, cos] = [sin, cos].map(|values| Tensor::from_vec(values, (1, ()), &Device::Cpu));
        let heads = heads.reshape((1, (), 1, self.config.head_dim))?;
        Ok(candle_nn::rotary_emb::rope_slow(&heads, &cos?, &sin?)?
            .reshape(((), self.config.head_dim))?)
    }
}

impl Backend for Reference {
    fn describe(&self) -> String {
        "reference".into()
    }

    fn cpu_layers(&self) -> usize {
        self.config.layers
    }

    fn allocate_cache(&mut self, _: usize, _: usize) -> Result<()> {
        self.cache.clear();
        Ok(())
    }

    fn embed(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        (self.hidden[row], self.places[row]) = (self.embedding(token), place);
        Ok(())
    }

    fn project_qkv(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        for row in rows {
            let normed = self.normed(&format!("layers.{layer}.input_layernorm"), row)?;
            let project = |name| -> Result<Tensor> {
                let flat =
                    self.linear(&format!("layers.{layer}.self_attn.{name}_proj"), &normed)?;
                Ok(flat.reshape(((), self.config.head_dim))?)
            };
            self.projected.insert(row, [project("q")?, project("k")?, project("v")?]);
        }
        Ok(())
    }

    fn attend(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let (Config { kv_heads, head_dim, .. }, prefix) =
            (self.config.clone(), format!("layers.{layer}.self_attn"));
        for row in rows {
            let (Place { sequence, position }, [queries, key, value]) =
                (self.places[row], self.projected[&row].clone());
            let queries = self.norm_and_rotate(&format!("{prefix}.q_norm"), &queries, position)?;
            let key = self.norm_and_rotate(&format!("{prefix}.k_norm"), &key, position)?;
            let cache = self.cache.entry((sequence, layer)).or_default();
            for (cached, new) in cache.iter_mut().zip([key, value]) {
                cached.truncate(position);
                cached.push(new);
            }
            // `[kv_heads, positions, head_dim]`
            let (keys, values) = (Tensor::stack(&cache[0], 1)?, Tensor::stack(&cache[1], 1)?);
            let scores = (queries.reshape((kv_heads, (), head_dim))?.matmul(&keys.t()?)?
                / (head_dim as f64).sqrt())?;
            let mixed = softmax(&scores, D::Minus1)?.matmul(&values)?;
            self.add_to_hidden(row, &self.linear(&format!("{prefix}.o_proj"), &mixed)?)?;
        }
        Ok(())
    }

    fn feed_forward(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        for row in rows {
            let normed = self.normed(&format!("layers.{layer}.post_attention_layernorm"), row)?;
            let linear =
                |name, input| self.linear(&format!("layers.{layer}.mlp.{name}_proj"), input);
            let gated = (linear("gate", &normed)?.silu()? * linear("up", &normed)?)?;
            let change = linear("down", &gated)?;
            self.add_to_hidden(row, &change)?;
        }
        Ok(())
    }

    fn logits(&mut self, rows: &[usize]) -> Result<&[f32]> {
        self.logits.clear();
        for &row in rows {
            let logits = self.linear("lm_head", &self.normed("norm", row)?)?;
            self.logits.extend(logits.flatten_all()?.to_vec1::<f32>()?);
        }
        Ok(&self.logits)
    }

    fn tap(&mut self, tap: usize, rows: Range<usize>) -> Result<()> {
        self.tapped.extend(rows.map(|row| ((tap, row), self.hidden[row].clone())));
        Ok(())
    }

    fn state(&self, tap: Option<usize>, row: usize) -> Result<Vec<f32>> {
        Ok(tap.map_or(&self.hidden[row], |tap| &self.tapped[&(tap, row)]).clone())
    }

    fn logits_of(&self, state: &[f32]) -> Vec<f32> {
        let state = Tensor::new(state, &Device::Cpu).unwrap();
        let normed = rms_norm_slow(&state, &self.tensors["norm"], self.config.norm_eps).unwrap();
        self.linear("lm_head", &normed).unwrap().flatten_all().unwrap().to_vec1().unwrap()
    }

    fn embedding(&self, token: u32) -> Vec<f32> {
        self.tensors["embed_tokens"].get(token as usize).unwrap().to_vec1().unwrap()
    }

    fn output_direction(&self, token: u32) -> Vec<f32> {
        (self.tensors["lm_head"].get(token as usize).unwrap() * &self.tensors["norm"])
            .unwrap()
            .to_vec1()
            .unwrap()
    }
}
