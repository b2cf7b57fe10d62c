//! Downloads that resume, can be cancelled, and are checked before they enter the cache.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::Deserialize;
use sha2::Digest;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::Hub;
use super::cache::RepoCache;
use super::location::{files_with_tag, starts_a_model};
use crate::base::error::{Error, IoContext, Result};
use crate::base::files::SETTINGS_LIMIT;
use crate::base::watch::{Unit, Watch};

const PATIENCE: Duration = Duration::from_secs(120);
const CHUNK: u64 = 256 << 10;

/// Fetches files of one repository, all from the commit that the first one came from.
pub struct Client<'a> {
    hub: &'a Hub,
    repo: &'a str,
    watch: &'a Watch,
    cache: RepoCache,
    agent: Agent,
    commit: Option<String>,
}

/// What the Hub says of a file.
struct Remote {
    url: String,
    commit: String,
    /// Git's SHA-1 of a small file, or the SHA-256 of a large one.
    hash: String,
    size: Option<u64>,
}

#[derive(Deserialize)]
struct Listing {
    siblings: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    rfilename: String,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, repo: &'a str, watch: &'a Watch) -> Result<Self> {
        if hub.offline {
            return Err(Error::Download(format!(
                "{repo} is not in the cache at {}, and HF_HUB_OFFLINE is set. Unset it to download.",
                hub.cache.display()
            )));
        }
        // Proxies come from the environment by default.
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(PATIENCE))
            .timeout_per_read(Some(PATIENCE))
            .user_agent(concat!("dssd/", env!("CARGO_PKG_VERSION")));
        let cache = RepoCache::new(&hub.cache, repo);
        Ok(Self { hub, repo, watch, cache, agent: config.build().into(), commit: None })
    }

    /// Like [`Client::fetch`], for a file that must exist.
    pub fn require(&mut self, name: &str) -> Result<PathBuf> {
        self.fetch(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn missing(&self, name: &str) -> Error {
        let (repo, page) = (self.repo, self.page());
        Error::Download(format!(
            "{repo} does not exist or has no {name} (HTTP 404). Check the name: {page}"
        ))
    }

    fn page(&self) -> String {
        if self.repo.contains("://") {
            self.repo.to_owned()
        } else {
            format!("{}/{}", self.hub.endpoint, self.repo)
        }
    }

    /// `None` if there is no such file, or the range starts past its end.
    pub fn get(&self, url: &str, range: Option<Range<u64>>) -> Result<Option<Response<Body>>> {
        let (mut request, name) = (
            self.agent.get(url),
            url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(url),
        );
        if let Some(Range { start, end }) = range {
            request = request.header("Range", format!("bytes={start}-{}", end - 1));
        }
        match self.send(name, request)? {
            response if [404, 416].contains(&response.status().as_u16()) => Ok(None),
            response => self.check_status(name, &response).map(|()| Some(response)),
        }
    }

    /// The parts of the repository's GGUF file with this tag.
    pub fn files_with_tag(&self, tag: &str) -> Result<Vec<String>> {
        let what = "list of files";
        let response =
            self.get(&format!("{}/api/models/{}", self.hub.endpoint, self.repo), None)?;
        let body = response
            .ok_or_else(|| self.missing(what))?
            .into_body()
            .into_reader()
            .take(SETTINGS_LIMIT);
        let listing: Listing =
            serde_json::from_reader(std::io::BufReader::new(body)).map_err(|error| {
                self.failure(what, &format!("{error}. Check HF_ENDPOINT and any proxy"))
            })?;
        // The names become paths in the cache.
        let stays_inside = |name: &String| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        let names: Vec<String> =
            listing.siblings.into_iter().map(|file| file.rfilename).filter(stays_inside).collect();
        files_with_tag(&names, tag).ok_or_else(|| {
            let offered: Vec<&str> =
                names.iter().map(String::as_str).filter(|name| starts_a_model(name)).collect();
            let offered = if offered.is_empty() { "none".to_owned() } else { offered.join(", ") };
            Error::Download(format!(
                "{} has no GGUF file that ends in {tag}. It has: {offered}.",
                self.repo
            ))
        })
    }

    /// Puts a file in the cache and returns its folder, or `None` if the Hub has no such file.
    pub fn fetch(&mut self, name: &str) -> Result<Option<PathBuf>> {
        self.watch.report(&format!("Looking up {name}"), 0, 0, Unit::Bytes)?;
        let Some(remote) = self.describe(name)? else { return Ok(None) };
        let _lock = self.cache.lock(&remote.hash, self.watch)?;
        let blob = self.cache.blob(&remote.hash);
        if !blob.exists() {
            let partial = blob.with_extension("incomplete");
            self.download(name, &remote, &partial)?;
            self.verify(name, &remote, &partial)?;
            std::fs::rename(&partial, &blob).writing(&blob)?;
        }
        self.cache.publish(&remote.commit, name, &remote.hash)?;
        Ok(Some(self.cache.snapshot_at(self.commit.insert(remote.commit))))
    }

    fn describe(&self, name: &str) -> Result<Option<Remote>> {
        let revision = self.commit.as_deref().unwrap_or("main");
        let mut url = format!("{}/{}/resolve/{revision}/{name}", self.hub.endpoint, self.repo);
        // A redirect within the Hub is followed. One to file storage carries the facts itself.
        for _ in 0..8 {
            let response =
                self.send(name, self.agent.head(&url).config().max_redirects(0).build())?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            if let Some(path) = header("location").filter(|location| location.starts_with('/')) {
                let origin: Vec<&str> = self.hub.endpoint.splitn(4, '/').take(3).collect();
                url = format!("{}{path}", origin.join("/"));
                continue;
            }
            if response.status() == 404 {
                return Ok(None);
            }
            self.check_status(name, &response)?;
            // These two become file names, so they must be nothing but hex digits.
            let hex = |value: Option<&str>| {
                let value = value?.trim_start_matches("W/").trim_matches('"');
                let is_hash =
                    [40, 64].contains(&value.len()) && value.bytes().all(|b| b.is_ascii_hexdigit());
                is_hash.then(|| value.to_ascii_lowercase())
            };
            let own_length = header("content-length").filter(|_| response.status().is_success());
            let size = header("x-linked-size").or(own_length).and_then(|size| size.parse().ok());
            let facts =
                hex(header("x-repo-commit")).zip(hex(header("x-linked-etag").or(header("etag"))));
            let Some((commit, hash)) = facts else { break };
            return Ok(Some(Remote { url, commit, hash, size }));
        }
        Err(self.failure(
            name,
            "the server did not answer as the Hub does. Check HF_ENDPOINT and any proxy",
        ))
    }

    /// Appends to `partial` what it lacks.
    fn download(&self, name: &str, remote: &Remote, partial: &Path) -> Result<()> {
        let mut file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(partial)
            .writing(partial)?;
        let mut done = file.metadata().reading(partial)?.len();
        if remote.size == Some(done) {
            return Ok(());
        }
        let mut request = self.agent.get(&remote.url);
        if done > 0 && remote.size.is_some_and(|size| done < size) {
            request = request.header("Range", format!("bytes={done}-"));
        }
        let response = self.send(name, request)?;
        self.check_status(name, &response)?;
        // A server may ignore the range and send the whole file.
        if response.status() != 206 {
            done = 0;
        }
        file.set_len(done).and_then(|()| file.seek(std::io::SeekFrom::End(0))).writing(partial)?;

        let (sender, chunks) = mpsc::sync_channel(8);
        let mut body = response.into_body().into_reader();
        std::thread::spawn(move || {
            loop {
                let mut chunk = Vec::new();
                let outcome = body.by_ref().take(CHUNK).read_to_end(&mut chunk);
                let more = matches!(outcome, Ok(1..));
                if sender.send((chunk, outcome)).is_err() || !more {
                    break;
                }
            }
        });
        let (label, total) = (format!("Downloading {name}"), remote.size.unwrap_or(0));
        let ending = loop {
            self.watch.report(&label, done, total, Unit::Bytes)?;
            let (chunk, outcome) = self.wait_for(&chunks)?;
            file.write_all(&chunk).writing(partial)?;
            done += chunk.len() as u64;
            match outcome {
                Ok(0) if done < total => break "the server sent too little".to_owned(),
                Ok(0) => return file.sync_all().writing(partial),
                Ok(_) => {}
                Err(error) => break error.to_string(),
            }
        };
        Err(self.failure(
            name,
            &format!("{ending}, after {done} of {total} bytes. Try again to resume"),
        ))
    }

    fn verify(&self, name: &str, remote: &Remote, partial: &Path) -> Result<()> {
        let size = partial.metadata().reading(partial)?.len();
        let hash = match remote.hash.len() {
            64 => self.digest(name, partial, sha2::Sha256::new())?,
            _ => {
                self.digest(name, partial, sha1::Sha1::new_with_prefix(format!("blob {size}\0")))?
            }
        };
        if hash != remote.hash {
            std::fs::remove_file(partial).writing(partial)?;
            return Err(self.failure(name, "what arrived does not match its checksum. Try again"));
        }
        Ok(())
    }

    fn digest(&self, name: &str, path: &Path, mut hash: impl Digest + Write) -> Result<String> {
        let file = File::open(path).reading(path)?;
        let total = file.metadata().reading(path)?.len();
        for done in (0..total).step_by(64 * CHUNK as usize) {
            self.watch.report(&format!("Checking {name}"), done, total, Unit::Bytes)?;
            std::io::copy(&mut (&file).take(64 * CHUNK), &mut hash).reading(path)?;
        }
        Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn send(&self, name: &str, mut request: RequestBuilder<WithoutBody>) -> Result<Response<Body>> {
        // The token is for the Hub alone, and `inspect` takes any address.
        let is_hub = request.uri_ref().is_some_and(|uri| {
            let origin = format!(
                "{}://{}/",
                uri.scheme_str().unwrap_or(""),
                uri.authority().map_or("", |host| host.as_str())
            );
            format!("{}/", self.hub.endpoint).starts_with(&origin)
        });
        if let Some(token) = self.hub.token.as_ref().filter(|_| is_hub) {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let (sender, response) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            sender.send(request.header("Accept-Encoding", "identity").call()).ok()
        });
        self.wait_for(&response)?.map_err(|error| {
            let endpoint = if is_hub { &self.hub.endpoint } else { "its server" };
            self.failure(
                name,
                &format!("{endpoint} cannot be reached ({error}). Check the network and any proxy"),
            )
        })
    }

    /// The network is read on another thread, so that Cancel works while a server stalls.
    fn wait_for<T>(&self, receiver: &mpsc::Receiver<T>) -> Result<T> {
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) => self.watch.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Download(
                        "the download stopped unexpectedly. Try again.".into(),
                    ));
                }
            }
        }
    }

    fn check_status(&self, name: &str, response: &Response<Body>) -> Result<()> {
        let status = response.status().as_u16();
        let error_code = response.headers().get("x-error-code");
        let problem = match status {
            200..=399 => return Ok(()),
            401 if error_code.is_some_and(|code| code == "RepoNotFound") => {
                "it does not exist, or is private. Check the name, or set HF_TOKEN"
            }
            401 if self.hub.token.is_some() => {
                "the access token was refused. Set HF_TOKEN to a valid one"
            }
            401 => "it needs an access token. Accept its licence and set HF_TOKEN",
            403 => "access was refused. Accept the licence on its page",
            _ => "the server failed. Try again later",
        };
        let page = self.page();
        Err(Error::Download(format!(
            "cannot download {name} of {} (HTTP {status}): {problem}: {page}",
            self.repo
        )))
    }

    fn failure(&self, name: &str, problem: &str) -> Error {
        Error::Download(format!("cannot download {name} of {}: {problem}.", self.repo))
    }
}
