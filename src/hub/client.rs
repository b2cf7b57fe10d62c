//! Requests about one repository: sent so that they can be cancelled, and tried again if they fail.

use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::Hub;
use super::location::{files_with_tag, starts_a_model, tags_among};
use super::retry::{Backoff, Contact, Failure, parse_rate_limit, parse_retry_after};
use crate::base::error::{Error, Result};
use crate::base::files::SETTINGS_LIMIT;
use crate::base::watch::Watch;

/// How long a server may be silent.
const TIMEOUT: Duration = Duration::from_secs(30);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_QUOTE: usize = 300;

pub struct Client<'a> {
    pub hub: &'a Hub,
    /// A Hub id, or the address of a single file.
    pub repo: &'a str,
    pub watch: &'a Watch,
    pub agent: Agent,
    contact: Cell<Contact>,
    is_brief: bool,
    /// The Hub refuses an expired token even for a public model, so requests then go without it.
    is_token_refused: Cell<bool>,
}

#[derive(Deserialize)]
struct Listing {
    siblings: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub rfilename: String,
    /// Present only if it was asked for.
    pub size: Option<u64>,
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name).and_then(|value| value.to_str().ok())
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, repo: &'a str, watch: &'a Watch) -> Result<Self> {
        Self::with_timeout(hub, repo, watch, TIMEOUT)
    }

    /// For files that a model can start without: it gives up soon.
    pub fn brief(hub: &'a Hub, repo: &'a str, watch: &'a Watch) -> Result<Self> {
        Ok(Self { is_brief: true, ..Self::with_timeout(hub, repo, watch, BRIEF_TIMEOUT)? })
    }

    fn with_timeout(
        hub: &'a Hub,
        repo: &'a str,
        watch: &'a Watch,
        timeout: Duration,
    ) -> Result<Self> {
        if hub.offline {
            return Err(Error::Download(format!(
                "{repo} is not in the cache at {}, and HF_HUB_OFFLINE is set. Unset it to download.",
                hub.cache.display()
            )));
        }
        let address = if repo.contains("://") { repo } else { &hub.endpoint };
        let config = Agent::config_builder()
            .proxy(hub.proxies.for_address(address)?)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .user_agent(concat!("dssd/", env!("CARGO_PKG_VERSION")));
        let (agent, contact) = (config.build().into(), Cell::new(Contact::None));
        Ok(Self {
            hub,
            repo,
            watch,
            agent,
            contact,
            is_brief: false,
            is_token_refused: Cell::new(false),
        })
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

    /// Like [`Client::missing`], but names the quantisations if this is a repository of GGUF files.
    pub fn missing_from_model(&self, name: &str) -> Error {
        let names =
            if self.repo.contains("://") { Vec::new() } else { self.files().unwrap_or_default() };
        let (repo, tags) = (self.repo, tags_among(&names));
        let Some(first) = tags.first() else { return self.missing(name) };
        let usual = tags.iter().find(|tag| tag.eq_ignore_ascii_case("Q4_K_M")).unwrap_or(first);
        Error::Download(format!(
            "{repo} holds GGUF files. Name one of them, as in {repo}:{usual}. It has: {}.",
            tags.join(", ")
        ))
    }

    pub fn backoff(&self) -> Backoff<'a> {
        Backoff::new(self.watch, self.hub.first_pause)
    }

    pub fn contact(&self) -> Contact {
        if self.is_brief { Contact::None } else { self.contact.get() }
    }

    pub fn note_contact(&self, contact: Contact) {
        if contact > self.contact.get() {
            self.contact.set(contact);
        }
    }

    pub fn retrying<T>(
        &self,
        name: &str,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => backoff.wait(name, failure, self.contact())?,
            }
        }
    }

    /// One try. `None` if there is no such file, or the range starts past its end.
    pub fn get(
        &self,
        name: &str,
        url: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Response<Body>>, Failure> {
        let mut request = self.agent.get(url);
        if let Some(Range { start, end }) = range {
            request = request.header("Range", format!("bytes={start}-{}", end - 1));
        }
        match self.send(name, request)? {
            response if [404, 416].contains(&response.status().as_u16()) => Ok(None),
            response => self.check_status(name, &response).map(|()| Some(response)),
        }
    }

    /// A reply of the Hub's API, and its `Link` header.
    pub fn get_json<T: DeserializeOwned>(
        &self,
        what: &str,
        url: &str,
    ) -> Result<(T, Option<String>)> {
        self.retrying(what, || {
            let response = self.get(what, url, None)?.ok_or_else(|| self.missing(what))?;
            let link = header(&response, "link").map(str::to_owned);
            let body = response.into_body().into_reader().take(SETTINGS_LIMIT);
            let json = serde_json::from_reader(std::io::BufReader::new(body)).map_err(|error| {
                let problem =
                    self.problem(what, &format!("{error}. Check HF_ENDPOINT and any proxy"));
                if error.is_io() {
                    Failure::temporary(problem)
                } else {
                    Error::Download(problem).into()
                }
            })?;
            Ok((json, link))
        })
    }

    /// `query` is empty, or starts with `?`.
    pub fn listed_files(&self, query: &str) -> Result<Vec<Listed>> {
        let url = format!("{}/api/models/{}{query}", self.hub.endpoint, self.repo);
        let (Listing { mut siblings }, _) = self.get_json("list of files", &url)?;
        // The names become paths in the cache.
        siblings.retain(|file| {
            Path::new(&file.rfilename).components().all(|part| matches!(part, Component::Normal(_)))
        });
        Ok(siblings)
    }

    pub fn files(&self) -> Result<Vec<String>> {
        Ok(self.listed_files("")?.into_iter().map(|file| file.rfilename).collect())
    }

    /// The parts of the GGUF file with this tag, among the repository's `names`.
    pub fn files_with_tag(&self, names: &[String], tag: &str) -> Result<Vec<String>> {
        files_with_tag(names, tag).ok_or_else(|| {
            let offered: Vec<&str> =
                names.iter().map(String::as_str).filter(|name| starts_a_model(name)).collect();
            let offered = if offered.is_empty() { "none".to_owned() } else { offered.join(", ") };
            Error::Download(format!(
                "{} has no GGUF file that ends in {tag}. It has: {offered}.",
                self.repo
            ))
        })
    }

    pub fn send(
        &self,
        name: &str,
        mut request: RequestBuilder<WithoutBody>,
    ) -> Result<Response<Body>, Failure> {
        // The token is for the Hub alone, and `inspect` takes any address.
        let is_hub = request.uri_ref().is_some_and(|uri| {
            let origin = format!(
                "{}://{}/",
                uri.scheme_str().unwrap_or(""),
                uri.authority().map_or("", |host| host.as_str())
            );
            format!("{}/", self.hub.endpoint).starts_with(&origin)
        });
        if let Some(token) =
            self.hub.token.as_ref().filter(|_| is_hub && !self.is_token_refused.get())
        {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        let (sender, response) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            sender.send(request.header("Accept-Encoding", "identity").call()).ok()
        });
        let response = self.wait_for(&response)?.map_err(|error| {
            let endpoint = if is_hub { &self.hub.endpoint } else { "its server" };
            let problem =
                format!("{endpoint} cannot be reached ({error}). Check the network and any proxy");
            // A server that hangs up is there, and may answer the next time.
            if let ureq::Error::Io(error) = error
                && matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
            {
                self.note_contact(Contact::Answered);
            }
            Failure::temporary(self.problem(name, &problem))
        })?;
        self.note_contact(Contact::Answered);
        Ok(response)
    }

    /// The network is read on another thread, so that Cancel works while a server stalls.
    pub fn wait_for<T>(&self, receiver: &mpsc::Receiver<T>) -> Result<T> {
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

    pub fn check_status(&self, name: &str, response: &Response<Body>) -> Result<(), Failure> {
        let status = response.status().as_u16();
        let code = header(response, "x-error-code");
        let cause = match status {
            200..=399 => return Ok(()),
            401 if code == Some("RepoNotFound") => {
                "it does not exist, or is private. Check the name, or set HF_TOKEN to a valid token"
            }
            401 if self.hub.token.is_some() => {
                "the access token was refused. Set HF_TOKEN to a valid one"
            }
            401 => "it needs an access token. Accept its licence and set HF_TOKEN",
            403 if code == Some("GatedRepo") => "it is gated. Accept the licence on its page",
            403 => match header(response, "x-error-message") {
                Some(message) => {
                    &format!("the Hub says \"{message:.LONGEST_QUOTE$}\". See its page")
                }
                None => "access was refused, with no reason given. Check any proxy, and its page",
            },
            429 => "the server has too many requests. Try again later",
            _ => "the server failed. Try again later",
        };
        let (repo, page) = (self.repo, self.page());
        let problem = format!("cannot download {name} of {repo} (HTTP {status}): {cause}: {page}");
        Err(match status {
            401 if self.hub.token.is_some() && !self.is_token_refused.replace(true) => {
                Failure::temporary(problem)
            }
            408 | 429 | 500.. => {
                let until_reset = header(response, "ratelimit").and_then(parse_rate_limit);
                let wait =
                    until_reset.or(header(response, "retry-after").and_then(parse_retry_after));
                Failure::Temporary { problem, wait: wait.filter(|_| !self.is_brief) }
            }
            _ => Error::Download(problem).into(),
        })
    }

    pub fn problem(&self, name: &str, cause: &str) -> String {
        format!("cannot download {name} of {}: {cause}.", self.repo)
    }
}
