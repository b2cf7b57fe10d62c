//! Downloads that resume, can be cancelled, and are checked before they enter the cache.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use sha2::Digest;
use ureq::Body;

use super::cache::{Download, RepoCache};
use super::client::{Client, header};
use super::retry::{Contact, Failure};
use crate::base::error::{Error, IoContext, Result};
use crate::base::watch::Unit;

const CHUNK: u64 = 256 << 10;
const MOST_REDIRECTS: usize = 8;

/// Fetches files of one repository, all from one commit.
pub struct Downloader<'a> {
    pub client: Client<'a>,
    cache: RepoCache,
    /// Absent until the first file has shown which commit is the latest.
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

impl<'a> Downloader<'a> {
    pub fn new(client: Client<'a>, commit: Option<String>) -> Self {
        Self { cache: RepoCache::new(&client.hub.cache, client.repo), client, commit }
    }

    /// Like [`Downloader::fetch`], for a file that must exist.
    pub fn require(&mut self, name: &str) -> Result<PathBuf> {
        self.fetch(name)?.ok_or_else(|| self.client.missing(name))
    }

    /// Puts a file in the cache and returns its folder, or `None` if the Hub has no such file.
    pub fn fetch(&mut self, name: &str) -> Result<Option<PathBuf>> {
        let watch = self.client.watch;
        watch.report(&format!("Looking up {name}"), 0, 0, Unit::Bytes)?;
        let Some(remote) = self.client.retrying(name, || self.describe(name))? else {
            if let Some(commit) = &self.commit {
                self.cache.note_absent(commit, name);
            }
            return Ok(None);
        };
        let commit = self.commit.as_ref().unwrap_or(&remote.commit);
        let folder = self.cache.snapshot_at(commit);
        let _lock = self.cache.lock(&remote.hash, watch)?;
        if !folder.join(name).exists() {
            let blob = self.cache.blob(&remote.hash);
            let is_new = !blob.exists();
            if is_new {
                let partial = blob.with_extension("incomplete");
                self.download_checked(name, &remote, &partial)?;
                std::fs::rename(&partial, &blob).writing(&blob)?;
            }
            self.cache.publish(commit, name, &remote.hash, is_new)?;
            if is_new {
                let mut downloads = self.cache.downloads();
                downloads.push(Download {
                    commit: commit.clone(),
                    name: name.into(),
                    hash: remote.hash.clone(),
                });
                self.cache.note_downloads(&downloads)?;
            }
        }
        if self.commit.is_none() {
            self.cache.make_current(self.commit.insert(remote.commit))?;
        }
        Ok(Some(folder))
    }

    fn describe(&self, name: &str) -> Result<Option<Remote>, Failure> {
        let client = &self.client;
        let revision = self.commit.as_deref().unwrap_or("main");
        let mut url = format!("{}/{}/resolve/{revision}/{name}", client.hub.endpoint, client.repo);
        // A redirect within the Hub is followed. One to file storage carries the facts itself.
        for _ in 0..MOST_REDIRECTS {
            let response =
                client.send(name, client.agent.head(&url).config().max_redirects(0).build())?;
            let header = |name| header(&response, name);
            if let Some(path) = header("location").filter(|location| location.starts_with('/')) {
                let origin: Vec<&str> = client.hub.endpoint.splitn(4, '/').take(3).collect();
                url = format!("{}{path}", origin.join("/"));
                continue;
            }
            if response.status() == 404 {
                return Ok(None);
            }
            client.check_status(name, &response)?;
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
        let cause = "the server did not answer as the Hub does. Check HF_ENDPOINT and any proxy";
        Err(Error::Download(client.problem(name, cause)).into())
    }

    /// A wrong checksum gets one more try, since what an earlier run left may have been damaged.
    fn download_checked(&self, name: &str, remote: &Remote, partial: &Path) -> Result<()> {
        for _ in 0..2 {
            self.download(name, remote, partial)?;
            if self.checksum(name, remote, partial)? == remote.hash {
                return Ok(());
            }
            std::fs::remove_file(partial).writing(partial)?;
        }
        let cause = "what arrived does not match its checksum. Try again";
        Err(Error::Download(self.client.problem(name, cause)))
    }

    /// Goes on for as long as the file keeps growing, however often the connection drops.
    fn download(&self, name: &str, remote: &Remote, partial: &Path) -> Result<()> {
        let length = || partial.metadata().map_or(0, |facts| facts.len());
        let (mut backoff, mut longest) = (self.client.backoff(), length());
        while let Err(failure) = self.transfer(name, remote, partial) {
            if length() > longest && matches!(failure, Failure::Temporary { .. }) {
                longest = length();
                self.client.note_contact(Contact::Transferring);
                backoff.reset();
            } else {
                backoff.wait(name, failure, self.client.contact())?;
            }
        }
        Ok(())
    }

    /// One try at appending to `partial` what it lacks.
    fn transfer(&self, name: &str, remote: &Remote, partial: &Path) -> Result<(), Failure> {
        let client = &self.client;
        let mut file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(partial)
            .writing(partial)?;
        let held = file.metadata().reading(partial)?.len();
        if remote.size == Some(held) {
            return Ok(());
        }
        let mut request = client.agent.get(&remote.url);
        let resumes = held > 0 && remote.size.is_some_and(|size| held < size);
        if resumes {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let response = client.send(name, request)?;
        client.check_status(name, &response)?;
        // A server may ignore the range and send the whole file, or start earlier than it was asked to.
        let stated_start = header(&response, "content-range")
            .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok());
        let start = if resumes && response.status() == 206 {
            stated_start.unwrap_or(held).min(held)
        } else {
            0
        };
        // What is held stays until it is written over, so a try that fails early loses nothing.
        file.set_len(if resumes { held } else { 0 }).writing(partial)?;
        file.seek(SeekFrom::Start(start)).writing(partial)?;

        let chunks = read_in_background(response.into_body());
        let (label, total) = (format!("Downloading {name}"), remote.size.unwrap_or(0));
        let mut done = start;
        let ending = loop {
            client.watch.report(&label, done, total, Unit::Bytes)?;
            let (chunk, outcome) = client.wait_for(&chunks)?;
            file.write_all(&chunk).writing(partial)?;
            done += chunk.len() as u64;
            match outcome {
                // The checksum refuses a file that is too long, before it can fill the disk.
                _ if remote.size.is_some_and(|size| done > size) => return Ok(()),
                Ok(0) if done < total => break "the server sent too little".to_owned(),
                Ok(0) => return Ok(file.sync_all().writing(partial)?),
                Ok(_) => {}
                Err(error) => break error.to_string(),
            }
        };
        let cause = format!("{ending}, after {done} of {total} bytes. Try again to resume");
        Err(Failure::temporary(client.problem(name, &cause)))
    }

    fn checksum(&self, name: &str, remote: &Remote, path: &Path) -> Result<String> {
        let size = path.metadata().reading(path)?.len();
        match remote.hash.len() {
            64 => self.digest(name, path, sha2::Sha256::new()),
            _ => self.digest(name, path, sha1::Sha1::new_with_prefix(format!("blob {size}\0"))),
        }
    }

    fn digest(&self, name: &str, path: &Path, mut hash: impl Digest + Write) -> Result<String> {
        let file = File::open(path).reading(path)?;
        let total = file.metadata().reading(path)?.len();
        for done in (0..total).step_by(64 * CHUNK as usize) {
            self.client.watch.report(&format!("Checking {name}"), done, total, Unit::Bytes)?;
            std::io::copy(&mut (&file).take(64 * CHUNK), &mut hash).reading(path)?;
        }
        Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// Each chunk comes with the outcome of reading it. The last has no bytes, or an error.
fn read_in_background(body: Body) -> mpsc::Receiver<(Vec<u8>, std::io::Result<usize>)> {
    let (sender, chunks) = mpsc::sync_channel(8);
    let mut body = body.into_reader();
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
    chunks
}
