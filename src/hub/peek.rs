//! A model's headers, from the disk or by ranged requests, with none of its weights.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::client::Client;
use super::retry::Failure;
use super::{Hub, Location};
use crate::base::error::{IoContext, Result};
use crate::base::files::SETTINGS_LIMIT;
use crate::base::output::write_atomically;
use crate::base::watch::Watch;
use crate::weights::checkpoint::Headers;
use crate::weights::{gguf, safetensors};

/// Each request asks for a quarter of what has been read, so little is fetched past a header.
const SMALLEST_RANGE: u64 = 64 << 10;

pub struct Peek {
    pub headers: Headers,
    /// The model on this machine or, for a remote one, a folder with its small files.
    pub path: PathBuf,
    pub is_local: bool,
    _small_files: Option<TempDir>,
}

/// A remote file, from its first byte on.
struct Ranged<'a> {
    client: &'a Client<'a>,
    name: String,
    url: String,
    /// The latest range, and where in the file it ends.
    range: Cursor<Vec<u8>>,
    end: u64,
    has_more: bool,
}

impl<'a> Ranged<'a> {
    fn open(client: &'a Client, name: &str, url: String) -> Result<Option<Self>> {
        let mut file = Self {
            client,
            name: name.into(),
            url,
            range: Cursor::default(),
            end: 0,
            has_more: true,
        };
        Ok(file.next_range()?.then_some(file))
    }

    /// Returns false if there is no such file, or no more of it.
    fn next_range(&mut self) -> Result<bool> {
        let (client, start) = (self.client, self.end);
        let wanted = SMALLEST_RANGE.max(start / 4);
        let bytes = client.retrying(&self.name, || {
            let Some(response) = client.get(&self.name, &self.url, Some(start..start + wanted))?
            else {
                return Ok(None);
            };
            // A server may ignore the range and send the whole file.
            let unwanted = if response.status() == 206 { 0 } else { start };
            let (mut body, mut bytes) = (response.into_body().into_reader(), Vec::new());
            std::io::copy(&mut body.by_ref().take(unwanted), &mut std::io::sink())
                .and_then(|_| body.take(wanted).read_to_end(&mut bytes))
                .map_err(|error| {
                    Failure::temporary(client.problem(&self.name, &format!("{error}. Try again")))
                })?;
            Ok(Some(bytes))
        })?;
        let is_found = bytes.is_some();
        self.range = Cursor::new(bytes.unwrap_or_default());
        self.end += self.range.get_ref().len() as u64;
        self.has_more = self.end == start + wanted;
        Ok(is_found)
    }
}

impl Read for Ranged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.has_more && self.range.position() == self.range.get_ref().len() as u64 {
            self.next_range().map_err(std::io::Error::other)?;
        }
        self.range.read(buffer)
    }
}

impl Hub {
    pub fn peek(&self, location: &Location, watch: &Watch) -> Result<Peek> {
        let in_repo = |repo: &str| format!("{}/{repo}/resolve/main", self.endpoint);
        match (self.local_model(location), location) {
            (Some(path), _) => Peek::local(path),
            (_, Location::Path(path)) => Peek::local(path.clone()),
            (_, Location::Repo(repo)) => {
                Peek::remote(&Client::new(self, repo, watch)?, &in_repo(repo), None, "")
            }
            (_, Location::Gguf { repo, tag }) => {
                let client = Client::new(self, repo, watch)?;
                Peek::remote(
                    &client,
                    &in_repo(repo),
                    Some(client.files_with_tag(&client.files()?, tag)?),
                    "",
                )
            }
            (_, Location::Url(url)) => {
                let (address, query) = url.split_at(url.find('?').unwrap_or(url.len()));
                // A Hub page's address names the file with `blob`.
                let is_hub = address.starts_with(&format!("{}/", self.endpoint));
                let address = if is_hub {
                    address.replacen("/blob/", "/resolve/", 1)
                } else {
                    address.to_owned()
                };
                let (base, name) = address.rsplit_once('/').unwrap_or_default();
                let parts = (!name.ends_with(".safetensors")).then(|| gguf::part_names(name));
                Peek::remote(&Client::new(self, &address, watch)?, base, parts, query)
            }
        }
    }
}

impl Peek {
    fn local(path: PathBuf) -> Result<Self> {
        Ok(Self { headers: Headers::open(&path)?, path, is_local: true, _small_files: None })
    }

    /// Without `gguf_parts`, it is a model in safetensors, with its settings beside it.
    fn remote(
        client: &Client,
        base: &str,
        gguf_parts: Option<Vec<String>>,
        query: &str,
    ) -> Result<Self> {
        let folder = tempfile::tempdir().writing(&std::env::temp_dir())?;
        let (url, is_gguf) = (|name: &str| format!("{base}/{name}{query}"), gguf_parts.is_some());
        let small_files = [
            "config.json",
            "tokenizer_config.json",
            "chat_template.jinja",
            safetensors::INDEX_FILE,
        ];
        for name in small_files.into_iter().filter(|_| !is_gguf) {
            if let Some(file) = Ranged::open(client, name, url(name))? {
                let mut bytes = Vec::new();
                file.take(SETTINGS_LIMIT).read_to_end(&mut bytes).reading(Path::new(&url(name)))?;
                write_atomically(&folder.path().join(name), &bytes)?;
            }
        }
        let names = match gguf_parts {
            Some(parts) => parts,
            None => safetensors::shard_names(folder.path())?.into_iter().collect(),
        };
        let open = |name: &String| {
            let file = Ranged::open(client, name, url(name))?
                .ok_or_else(|| client.missing_from_model(name))?;
            Ok((PathBuf::from(format!("{base}/{name}")), file))
        };
        let headers = Headers::read(Path::new(base), is_gguf, names.iter().map(open))?;
        Ok(Self {
            headers,
            path: folder.path().to_owned(),
            is_local: false,
            _small_files: Some(folder),
        })
    }
}
