//! The models on offer, what each would take on this machine, and which of them is best for it.

use std::path::{Path, PathBuf};

use super::heads_list;
use crate::base::error::Result;
use crate::base::hardware::{self, describe_size};
use crate::device::DeviceChoice;
use crate::hub::catalogue::{self, BEST_FIRST, CATALOGUE, Entry, KnownHeads};
use crate::hub::{Found, Hub, Location, gguf_files};
use crate::inspect::report::Machine;
use crate::load::{DEFAULT_CONTEXT, LoadOptions};
use crate::model::placement::FreeMemory;
use crate::weights::checkpoint::Headers;
use crate::weights::precision::Precision;

/// The share of the measured bandwidth that decoding reaches.
const BANDWIDTH_REACHED: f64 = 0.9;
/// Beside the weights and the cache, for a model whose headers are not here to plan from.
const OTHER_BYTES: u64 = 250_000_000;
/// A recommended model leaves this share of the free memory to other programs, and writes about as fast
/// as people read.
const SHARE_LEFT_FREE: f64 = 0.33;
const SLOWEST_RECOMMENDED: f64 = 6.0;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub room: FreeMemory,
    /// Of RAM and of VRAM.
    pub bytes_per_second: [Option<f64>; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub name: String,
    /// What to load.
    pub model: String,
    /// Where it is, as "on disk" or "in Ollama". Absent if it must be downloaded.
    pub source: Option<&'static str>,
    /// Present if dssd downloaded it, and so may delete it.
    pub download: Option<PathBuf>,
    pub file_bytes: u64,
    pub heads: &'static str,
    /// As it is stored, and then quantised if it can be. Empty if dssd cannot run it.
    pub variants: Vec<Variant>,
}

/// A model in one precision.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub precision: Precision,
    pub label: String,
    pub memory: u64,
    pub fits: bool,
    pub is_roomy: bool,
    /// Of the full model, before any gain from drafting.
    pub tokens_per_second: Option<f64>,
}

impl Capacity {
    pub fn survey(options: &LoadOptions) -> Self {
        match Machine::survey(options) {
            Ok(machine) => {
                Self { room: machine.room, bytes_per_second: machine.read_bytes_per_second }
            }
            Err(_) => Self {
                room: FreeMemory { ram: hardware::memory().free, vram: None },
                bytes_per_second: [None; 2],
            },
        }
    }

    /// Whatever else runs can only slow a measurement, so the best one counts.
    pub fn measure_again(&mut self, options: &LoadOptions) {
        let on_cpu = Self::survey(&LoadOptions { device: DeviceChoice::Cpu, ..options.clone() });
        let rates = [self.bytes_per_second[0], on_cpu.bytes_per_second[0]];
        self.bytes_per_second[0] = rates.into_iter().flatten().reduce(f64::max);
    }

    /// Each pair is of the CPU and the GPU.
    fn variant(
        &self,
        precision: Precision,
        stored: &str,
        memory: [u64; 2],
        step_bytes: [u64; 2],
    ) -> Variant {
        let parts =
            step_bytes.into_iter().zip(self.bytes_per_second).filter(|(bytes, _)| *bytes > 0);
        let seconds: Option<f64> = parts.map(|(bytes, rate)| Some(bytes as f64 / rate?)).sum();
        Variant {
            precision,
            label: precision.label(stored),
            memory: memory[0] + memory[1],
            fits: memory[0] <= self.room.ram,
            is_roomy: memory[0] as f64 <= (1.0 - SHARE_LEFT_FREE) * self.room.ram as f64,
            tokens_per_second: seconds.map(|seconds| BANDWIDTH_REACHED / seconds),
        }
    }

    /// From the catalogue's figures. A model that a GPU cannot take whole is reckoned without it.
    fn estimate(&self, entry: &Entry, precision: Precision, stored: &str, weights: u64) -> Variant {
        let memory = weights + entry.cache_kilobytes * 1000 * DEFAULT_CONTEXT as u64 + OTHER_BYTES;
        let step = (weights as f64 * entry.used_share) as u64;
        match self
            .room
            .vram
            .is_some_and(|free| memory as f64 <= (1.0 - SHARE_LEFT_FREE) * free as f64)
        {
            true => self.variant(precision, stored, [0, memory], [0, step]),
            false => self.variant(precision, stored, [memory, 0], [step, 0]),
        }
    }
}

impl Listing {
    pub fn variant(&self, precision: Precision) -> Option<&Variant> {
        self.variants.iter().find(|own| own.precision == precision).or(self.variants.first())
    }

    pub fn describe(&self, precision: Precision) -> String {
        let Some(variant) = self.variant(precision) else { return "dssd cannot run it".into() };
        let size = describe_size(self.file_bytes);
        let place =
            self.source.map_or(format!("{size} to download"), |source| format!("{size} {source}"));
        let speed = match variant.tokens_per_second {
            _ if !variant.fits => Some("too large for this machine".to_owned()),
            rate => rate.map(|rate| format!("about {:.0} tokens/s", rate.max(1.0))),
        };
        let parts =
            [Some(place), Some(format!("{} of memory", describe_size(variant.memory))), speed];
        parts.into_iter().flatten().chain([self.heads.to_owned()]).collect::<Vec<_>>().join(" · ")
    }

    pub fn is(&self, model: &str) -> bool {
        self.model == model
            || catalogue::find(&self.model).is_some_and(|own| Some(own) == catalogue::find(model))
    }
}

/// What listings are made from.
pub struct Lister<'a> {
    /// It gives the device.
    pub chosen: &'a LoadOptions,
    pub capacity: Capacity,
    pub hub: &'a Hub,
}

impl Lister<'_> {
    fn on_disk(
        &self,
        name: &str,
        model: &str,
        path: &Path,
        source: &'static str,
    ) -> Result<Listing> {
        let options = LoadOptions {
            model: model.to_owned(),
            heads: None,
            context: None,
            ..self.chosen.clone()
        };
        let forecast = options.forecast(path, self.capacity.room, self.hub)?;
        let variants = forecast.plans.iter().map(|(precision, plan)| {
            let memory = [plan.ram_bytes, plan.vram_bytes];
            self.capacity.variant(*precision, &forecast.stored_type, memory, plan.step_bytes)
        });
        Ok(Listing {
            name: name.to_owned(),
            model: model.to_owned(),
            source: Some(place(source)),
            download: self.hub.has_downloaded(path).then(|| path.to_owned()),
            file_bytes: forecast.file_bytes,
            heads: forecast.heads.as_ref().map_or("published exit heads", heads_list::kind_of),
            variants: variants.collect(),
        })
    }

    fn local(&self, model: &str) -> Option<PathBuf> {
        self.hub.local_model(&Location::parse(catalogue::canonical(model)).ok()?)
    }

    /// `tag` is that of a quantised file.
    fn of_entry(&self, entry: &Entry, model: &str, tag: Option<&str>, megabytes: u64) -> Listing {
        let name = tag.map_or(entry.name.to_owned(), |tag| format!("{} {tag}", entry.name));
        if let Some(Ok(listing)) =
            self.local(model).map(|path| self.on_disk(&name, model, &path, ""))
        {
            return listing;
        }
        let (file_bytes, stored) = (megabytes * 1_000_000, tag.unwrap_or("BF16"));
        let variant = |&precision: &Precision| {
            // Bits for each weight, beside the 16 that are stored.
            let bits = match precision {
                Precision::Q8 => 8.5,
                Precision::Q4 => 5.0,
                _ => 16.0,
            };
            self.capacity.estimate(
                entry,
                precision,
                stored,
                (file_bytes as f64 * bits / 16.0) as u64,
            )
        };
        let heads = match entry.heads {
            KnownHeads::None if catalogue::makers_heads(entry.repo).next().is_some() => {
                "makers' heads on offer"
            }
            KnownHeads::None => "quick exit heads",
            KnownHeads::Bundled => "bundled exit heads",
            KnownHeads::Published { .. } => "published exit heads",
        };
        let variants = Precision::choices_for(stored).iter().map(variant).collect();
        Listing {
            name,
            model: model.to_owned(),
            source: None,
            download: None,
            file_bytes,
            heads,
            variants,
        }
    }

    /// The catalogue with its quantised files first, what other programs have, and the `recent` models.
    pub fn all(&self, recent: &[String]) -> Vec<Listing> {
        let quantised = CATALOGUE.iter().filter_map(|entry| {
            let file = entry.quantised.as_ref()?;
            Some(self.of_entry(entry, file.model, file.model.rsplit(':').next(), file.megabytes))
        });
        let originals =
            CATALOGUE.iter().map(|entry| self.of_entry(entry, entry.name, None, entry.megabytes));
        let mut listings: Vec<Listing> = quantised.chain(originals).collect();
        let mut paths: Vec<PathBuf> =
            listings.iter().filter_map(|own| self.local(&own.model)).collect();
        let named = recent.iter().filter_map(|model| {
            let name = Location::parse(model).ok()?.name();
            Some(Found { name, model: model.clone(), source: "", path: self.local(model)? })
        });
        for Found { name, model, source, path } in named.chain(self.hub.found_models()) {
            if !paths.contains(&path) {
                listings.extend(self.on_disk(&name, &model, &path, source).ok());
                paths.push(path);
            }
        }
        listings
    }
}

fn place(source: &str) -> &'static str {
    match source {
        "LM Studio" => "in LM Studio",
        "Ollama" => "in Ollama",
        "llama.cpp" => "in llama.cpp",
        _ => "on disk",
    }
}

/// The GGUF files in the chosen folder, if that is no model itself.
pub fn in_folder(chosen: &LoadOptions, capacity: Capacity, hub: &Hub) -> Vec<Listing> {
    let folder = match chosen.location() {
        Ok(Location::Path(path)) if path.is_dir() && Headers::open(&path).is_err() => path,
        _ => return Vec::new(),
    };
    let listing = |Found { name, model, path, .. }| {
        let listed = Lister { chosen, capacity, hub }.on_disk(&name, &model, &path, "");
        let (source, variants) = (Some(place("")), Vec::new());
        listed.unwrap_or(Listing {
            name,
            model,
            source,
            download: None,
            file_bytes: 0,
            heads: "",
            variants,
        })
    };
    gguf_files(&folder, "").map(listing).collect()
}

/// The best model that leaves room and is quick enough, in its smallest precision. Weights that are on
/// disk already come before a download.
pub fn recommend(listings: &[Listing]) -> Option<(&Listing, &Variant)> {
    BEST_FIRST.iter().filter_map(|name| catalogue::find(name)).find_map(|entry| {
        let is_its = |own: &&Listing| {
            own.is(entry.name) || catalogue::find_by_file(&own.model) == Some(entry)
        };
        let listing = listings.iter().filter(is_its).min_by_key(|own| own.source.is_none())?;
        let variant = listing.variants.last()?;
        let is_quick = variant.tokens_per_second.is_some_and(|rate| rate >= SLOWEST_RECOMMENDED);
        (variant.is_roomy && is_quick).then_some((listing, variant))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{engine, fixture, offline_hub, options};

    fn capacity(gigabytes: u64, gigabytes_a_second: f64) -> Capacity {
        let room = FreeMemory { ram: gigabytes * 1_000_000_000, vram: None };
        Capacity { room, bytes_per_second: [Some(1e9 * gigabytes_a_second), Some(2e12)] }
    }

    #[test]
    fn the_recommendation_is_the_best_quantised_file_that_fits_and_is_quick_enough() {
        let best = |capacity| {
            let listings =
                Lister { chosen: &LoadOptions::default(), capacity, hub: &offline_hub() }.all(&[]);
            recommend(&listings).map(|(listing, _)| listing.name.clone()).unwrap_or_default()
        };
        assert_eq!(best(capacity(16, 20.0)), "SmolLM3-3B Q4_K_M");
        assert_eq!(best(capacity(16, 10.0)), "SmolLM2-1.7B-Instruct Q4_K_M");
        assert_eq!(best(capacity(16, 100.0)), "Qwen3-14B Q4_K_M");
        assert_eq!(best(capacity(32, 20.0)), "Qwen3-30B-A3B Q4_K_M");
        assert_eq!(best(capacity(2, 100.0)), "SmolLM2-360M-Instruct");
        let mut with_gpu = capacity(8, 10.0);
        with_gpu.room.vram = Some(12_000_000_000);
        assert_eq!(best(with_gpu), "Qwen3-8B Q4_K_M");
    }

    #[test]
    fn a_model_is_listed_with_the_loaders_own_heads_and_plan() {
        let (home, path, mut hub) =
            (tempfile::tempdir().unwrap(), fixture("tiny-qwen3"), offline_hub());
        hub.data_home = Some(home.path().into());
        let chosen = &LoadOptions { heads: None, ..options(&path, None) };
        let details = |gigabytes| {
            let lister = Lister { chosen, capacity: capacity(gigabytes, 1.0), hub: &hub };
            lister.on_disk("", &chosen.model, &path, "").unwrap().describe(Precision::Q8)
        };
        assert!(details(1).ends_with("tokens/s · quick exit heads"));

        let folder = chosen.heads_store(engine("tiny-qwen3").identity(), &hub).unwrap().folder();
        crate::base::output::write_atomically(&folder.join(crate::hub::heads::COMPACT_FILE), b"")
            .unwrap();
        assert!(details(0).ends_with("too large for this machine · your exit heads"));
    }
}
