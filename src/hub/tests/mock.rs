//! A Hub on loopback that serves the fixtures, and stages faults.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use sha2::Digest;
use tempfile::TempDir;

use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::hub::{Hub, Location};
use crate::testing::fixture;

pub const REPO: &str = "owner/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const WEIGHTS: &str = "model.safetensors";
pub const CUT: usize = 300_000;

/// What the mock does to a GET of the weights, or with `Everything`, to every request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Everything(u16),
    Status(u16),
    Drop,
    Stall,
    IgnoreRange,
    Corrupt,
    /// Every transfer drops after a few kilobytes, with a 429 and a 503 between any two requests.
    Poor,
    AskForAnHour,
    RateLimit,
    ExpiredToken,
    /// A 403 with this header.
    Forbidden(&'static str),
}

#[derive(Default)]
pub struct Script {
    pub fault: Fault,
    /// Each request's line and headers, in lower case.
    pub requests: Vec<String>,
    pub bytes_sent: usize,
    /// Files that the repository does not have.
    pub hidden: &'static [&'static str],
}

pub struct Mock {
    pub endpoint: String,
    pub script: Arc<Mutex<Script>>,
    pub home: TempDir,
}

/// 25 repositories match "tiny". As on the Hub, a `Link` header has the whole address of the next page.
fn search_page(query: &str) -> (Value, String) {
    let pairs: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let number = |name: &str| pairs.get(name).map_or(0, |text| text.parse::<usize>().unwrap());
    let matches = if pairs["search"].contains("tiny") { 25 } else { 0 };
    let end = matches.min(number("cursor") + number("limit"));
    let repos = (number("cursor")..end).map(|index| {
        let id = format!("owner/tiny-{index}");
        json!({"_id": "66", "id": id, "modelId": id, "likes": 1, "downloads": 9000 - index, "private": false, "tags": ["gguf"]})
    });
    let link =
        format!("Link: <https://hub.invalid/api/models?{query}&cursor={end}>; rel=\"next\"\r\n");
    (repos.collect(), if end < matches { link } else { String::new() })
}

/// The Hub gives sizes only when it is asked for `blobs`.
fn list_of_files(target: &str) -> Value {
    let mut names = Vec::from([1, 2].map(|part| format!("tiny-llama3-0000{part}-of-00002.gguf")));
    if target.contains("/tiny-1") {
        names.extend(
            ["a-Q2_K.gguf", "a-Q4_K_M.gguf", "mmproj-F16.gguf", "README.md"].map(String::from),
        );
    }
    let file = |name| match target.ends_with("?blobs=true") {
        true => json!({"rfilename": name, "blobId": "0a", "size": 300_000}),
        false => json!({"rfilename": name}),
    };
    json!({"siblings": Vec::from_iter(names.into_iter().map(file))})
}

fn answer(mut stream: TcpStream, script: &Mutex<Script>) -> std::io::Result<()> {
    let lines =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    script.lock().unwrap().requests.push(request.clone());
    let target = request.split(' ').nth(1).unwrap_or_default();
    let (name, is_get) =
        (target.rsplit('/').next().unwrap_or_default(), request.starts_with("get"));
    let fault = script.lock().unwrap().fault;
    let fault = if matches!(fault, Fault::Everything(_) | Fault::Poor | Fault::ExpiredToken)
        || (is_get && name == WEIGHTS)
    {
        fault
    } else {
        Fault::None
    };
    let mut head = |status: u16, length: usize, headers: String| {
        write!(
            stream,
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        )
    };

    let tries = script.lock().unwrap().requests.len();
    match fault {
        Fault::Poor if tries % 8 == 1 => return head(429, 0, "Retry-After: 0\r\n".into()),
        Fault::Poor if tries % 8 == 2 => return head(503, 0, String::new()),
        Fault::Poor if tries % 8 == 3 => return Ok(()),
        Fault::AskForAnHour => return head(429, 0, "Retry-After: 3600\r\n".into()),
        Fault::RateLimit => return head(429, 0, "RateLimit: \"resolvers\";r=0;t=600\r\n".into()),
        Fault::ExpiredToken if request.contains("authorization") => {
            return head(401, 0, String::new());
        }
        Fault::Forbidden(header) => return head(403, 0, format!("{header}\r\n")),
        _ if script.lock().unwrap().hidden.contains(&name) => return head(404, 0, String::new()),
        _ => {}
    }
    if target.starts_with("/api/models") && !matches!(fault, Fault::Everything(_)) {
        let (json, headers) = match target.strip_prefix("/api/models?") {
            Some(query) => search_page(query),
            None => (list_of_files(target), String::new()),
        };
        head(200, json.to_string().len(), headers)?;
        return stream.write_all(json.to_string().as_bytes());
    }
    let folder = match name {
        _ if name.ends_with(".gguf") => "gguf",
        _ if target.contains("/dspark/") => "makers/dspark",
        _ if target.contains("/heads/") => "tiny-qwen3/heads",
        _ => "tiny-qwen3",
    };
    let mut bytes = match (fault, std::fs::read(fixture(folder).join(name))) {
        (Fault::Everything(status) | Fault::Status(status), _) => {
            return head(status, 0, String::new());
        }
        (_, Err(_)) => return head(404, 0, String::new()),
        (_, Ok(bytes)) => bytes,
    };
    // As on the Hub, a large file is redirected to storage, and a small one within the site.
    let facts = format!("X-Repo-Commit: {COMMIT}\r\n");
    if !target.starts_with("/moved") {
        if name != WEIGHTS {
            return head(307, 0, format!("Location: /moved{target}\r\n"));
        }
        let host = request.lines().find_map(|line| line.strip_prefix("host: ")).unwrap_or_default();
        let link = format!(
            "X-Linked-Etag: \"{:x}\"\r\nX-Linked-Size: {}\r\n",
            sha2::Sha256::digest(&bytes),
            bytes.len()
        );
        return head(302, 0, format!("{facts}{link}Location: http://{host}/moved{target}\r\n"));
    }
    let git_hash = sha1::Sha1::new_with_prefix(format!("blob {}\0", bytes.len()))
        .chain_update(&bytes)
        .finalize();
    let range =
        request.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
    let range = range.filter(|_| fault != Fault::IgnoreRange);
    let start: usize = range.map_or(0, |(start, _)| start.parse().unwrap());
    bytes.truncate(
        range.and_then(|(_, last)| last.parse().ok()).map_or(usize::MAX, |last: usize| last + 1),
    );
    head(
        if range.is_some() { 206 } else { 200 },
        bytes.len() - start,
        format!("{facts}ETag: W/\"{git_hash:x}\"\r\n"),
    )?;
    script.lock().unwrap().bytes_sent += if is_get { bytes.len() - start } else { 0 };
    match fault {
        Fault::Corrupt => bytes[CUT] ^= 1,
        Fault::Drop | Fault::Stall => bytes.truncate(CUT),
        Fault::Poor if name == WEIGHTS => bytes.truncate(start + 9_000),
        _ => {}
    }
    stream.write_all(if is_get { &bytes[start..] } else { &[] })?;
    if fault == Fault::Stall {
        std::thread::sleep(Duration::from_secs(200));
    }
    Ok(())
}

impl Mock {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (endpoint, script) = (
            format!("http://{}/", listener.local_addr().unwrap()),
            Arc::<Mutex<Script>>::default(),
        );
        let shared = Arc::clone(&script);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let script = Arc::clone(&shared);
                std::thread::spawn(move || answer(stream, &script));
            }
        });
        Self { endpoint, script, home: tempfile::tempdir().unwrap() }
    }

    pub fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        let own = [
            ("HF_ENDPOINT", self.endpoint.as_str()),
            ("HF_HOME", self.home.path().to_str().unwrap()),
        ];
        let hub = Hub::from_variables(|name| {
            variables
                .iter()
                .chain(&own)
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        });
        Hub { first_pause: Duration::from_micros(100), ..hub }
    }

    pub fn download_watched(&self, fault: Fault, watch: &Watch) -> Result<PathBuf> {
        *self.script.lock().unwrap() = Script { fault, ..Script::default() };
        self.hub(&[]).model(&Location::Repo(REPO.into()), watch)
    }

    pub fn download(&self, fault: Fault) -> Result<PathBuf> {
        self.download_watched(fault, &Watch::default())
    }

    pub fn saw(&self, text: &str) -> bool {
        self.script.lock().unwrap().requests.iter().any(|request| request.contains(text))
    }

    #[track_caller]
    pub fn assert_completes(&self, fault: Fault) {
        assert_eq!(self.hub(&[]).cached_model(REPO), None);
        let downloaded = std::fs::read(self.download(fault).unwrap().join(WEIGHTS)).unwrap();
        assert!(downloaded == std::fs::read(fixture("tiny-qwen3").join(WEIGHTS)).unwrap());
    }
}
