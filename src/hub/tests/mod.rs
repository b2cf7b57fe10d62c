//! Downloads, against a mock Hub on loopback.

pub mod mock;
mod picker;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sha2::Digest;

use self::mock::{COMMIT, CUT, Fault, Mock, REPO, WEIGHTS};
use super::Location;
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::testing::{assert_refused, fixture};

#[test]
fn download_lands_in_pythons_layout_and_then_needs_no_network() {
    let mock = Mock::new();
    mock.assert_completes(Fault::None);
    let cached = hf_hub::Cache::new(mock.home.path().join("hub")).model(REPO.into());
    assert!(
        cached
            .get("chat_template.jinja")
            .unwrap()
            .ends_with(format!("snapshots/{COMMIT}/chat_template.jinja"))
    );
    assert!(mock.download(Fault::Everything(500)).is_ok() && !mock.saw("http"));
    assert!(mock.hub(&[("HF_HUB_OFFLINE", "1")]).cached_model(REPO).is_some());
}

#[test]
fn published_heads_come_with_their_calibration() {
    let mock = Mock::new();
    let folder =
        mock.hub(&[]).heads(&Location::Repo("owner/heads".into()), &Watch::default()).unwrap();
    assert!(
        ["config.json", "aux_heads.pt", "calibration.json"]
            .iter()
            .all(|name| folder.join(name).exists())
    );
}

#[test]
fn makers_heads_are_downloaded_and_then_found_in_the_cache() {
    let (mock, location) = (Mock::new(), Location::Repo("owner/dspark".into()));
    let hub = mock.hub(&[]);
    assert_eq!(hub.cached_heads(&location), None);
    let folder = hub.heads(&location, &Watch::default()).unwrap();
    assert_eq!(crate::weights::makers::MakersFormat::at(&folder).unwrap().id(), "dspark");
    assert_eq!(hub.cached_heads(&location), Some(folder));
}

#[test]
fn missing_token_unaccepted_licence_and_wrong_name_are_told_apart() {
    let mock = Mock::new();
    let page = format!("{}{REPO}", mock.endpoint);
    for (status, remedy) in
        [(401, "set HF_TOKEN"), (403, "no reason given"), (404, "Check the name")]
    {
        assert_refused(mock.download(Fault::Everything(status)), &[remedy, &page]);
    }
    assert_refused(
        mock.download(Fault::Forbidden("X-Error-Code: GatedRepo")),
        &["Accept the licence"],
    );
    assert_refused(mock.download(Fault::Forbidden("X-Error-Message: Over quota")), &["Over quota"]);
}

#[test]
fn a_public_model_downloads_beside_an_expired_token() {
    let mock = Mock::new();
    std::fs::write(mock.home.path().join("token"), "expired").unwrap();
    mock.assert_completes(Fault::ExpiredToken);
    assert!(mock.saw("bearer expired"));
}

#[test]
fn a_tag_names_one_file_whatever_is_cached() {
    let names = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-i1-Q4_K_M.gguf"].map(String::from);
    assert_eq!(super::location::tags_among(&names), ["Q4_K_M", "UD-Q4_K_M", "i1-Q4_K_M"]);
    let mock = Mock::new();
    let hub = mock.hub(&[]);
    let cache = super::cache::RepoCache::new(&hub.cache, REPO);
    let put = |name| {
        crate::base::output::write_atomically(&cache.snapshot_at(COMMIT).join(name), b"").unwrap()
    };
    let is_cached = |tag| hub.cached_gguf(REPO, tag).is_some();
    put(&names[1]);
    assert_eq!(["Q4_K_M", "UD-Q4_K_M"].map(is_cached), [false, true]);
    put(&names[2]);
    cache.note_listing(&names);
    assert_eq!(["Q4_K_M", "i1-Q4_K_M"].map(is_cached), [false, true]);
}

#[test]
fn failed_or_corrupt_transfer_is_never_cached() {
    for (fault, cause) in [(Fault::Status(500), "HTTP 500"), (Fault::Corrupt, "checksum")] {
        let mock = Mock::new();
        assert_refused(mock.download(fault), &[WEIGHTS, cause]);
        mock.assert_completes(Fault::None);
    }
}

#[test]
fn dropped_connection_resumes_even_if_the_server_ignores_the_range() {
    for next in [Fault::None, Fault::IgnoreRange] {
        let mock = Mock::new();
        assert_refused(mock.download(Fault::Drop), &["Try again to resume"]);
        mock.assert_completes(next);
        assert!(mock.saw(&format!("range: bytes={CUT}-")));
    }
}

#[test]
fn cancel_works_while_the_server_stalls_and_the_next_try_resumes() {
    let (mock, own) = (Mock::new(), Arc::new(OnceLock::<Watch>::new()));
    let canceller = Arc::clone(&own);
    let watch = own.get_or_init(|| {
        Watch::new(move |progress| {
            if progress.done > 100_000 {
                // From outside and later, as a user would.
                let watch = canceller.get().unwrap().clone();
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(100));
                    watch.cancel();
                });
            }
        })
    });
    assert!(matches!(mock.download_watched(Fault::Stall, watch), Err(Error::Cancelled)));
    mock.assert_completes(Fault::None);
    assert!(mock.saw("range: bytes="));
}

#[test]
fn what_a_killed_process_or_a_full_disk_leaves_is_resumed_and_checked() {
    let whole = std::fs::read(fixture("tiny-qwen3").join(WEIGHTS)).unwrap();
    let leave = |bytes: &[u8]| {
        let mock = Mock::new();
        let blob =
            format!("hub/models--owner--tiny/blobs/{:x}.incomplete", sha2::Sha256::digest(&whole));
        crate::base::output::write_atomically(&mock.home.path().join(blob), bytes).unwrap();
        mock
    };
    for kept in [&whole[..777], &whole, &whole.repeat(2), &[0; 777]] {
        leave(kept).assert_completes(Fault::None);
    }
}

#[test]
fn variables_are_honoured() {
    let (mock, location, watch) = (Mock::new(), Location::Repo(REPO.into()), Watch::default());
    assert_refused(
        mock.hub(&[("HF_HUB_OFFLINE", "TRUE")]).model(&location, &watch),
        &["HF_HUB_OFFLINE"],
    );
    assert!(!mock.saw("http"));

    let cache = mock.home.path().join("elsewhere");
    let hub = mock.hub(&[("HF_HUB_CACHE", cache.to_str().unwrap()), ("HF_TOKEN", "secret")]);
    assert!(hub.model(&location, &watch).unwrap().starts_with(&cache));
    assert!(mock.saw("authorization: bearer secret"));

    std::fs::write(mock.home.path().join("token"), "saved\n").unwrap();
    mock.assert_completes(Fault::None);
    assert!(mock.saw("authorization: bearer saved"));

    let token_file = mock.home.path().join("other-token");
    std::fs::write(&token_file, "elsewhere").unwrap();
    let hub = mock
        .hub(&[("HUGGINGFACE_HUB_CACHE", "old"), ("HF_TOKEN_PATH", token_file.to_str().unwrap())]);
    assert_eq!((hub.cache, hub.token), ("old".into(), Some("elsewhere".into())));
    assert_eq!(mock.hub(&[("HUGGING_FACE_HUB_TOKEN", "old")]).token.unwrap(), "old");
}

#[test]
fn names_are_folders_or_hub_ids_and_nothing_else() {
    assert_eq!(
        Location::parse("https://huggingface.co/owner/tiny/").unwrap(),
        Location::Repo(REPO.into())
    );
    assert_refused(Location::parse("../no/such/folder"), &["../no/such/folder", "not a folder"]);
    assert_eq!(
        Location::parse("hf.co/owner/tiny:Q4_K_M").unwrap(),
        Location::Gguf { repo: REPO.into(), tag: "Q4_K_M".into() }
    );
    assert_refused(
        Location::parse(fixture("tiny-qwen3/config.json").to_str().unwrap()),
        &["is a file"],
    );
}

#[test]
fn a_remote_model_is_inspected_from_little_more_than_its_header() {
    let mock = Mock::new();
    let url = Location::Url(format!("{}owner/tiny/blob/main/tiny-qwen3.gguf", mock.endpoint));
    for (location, local) in
        [(url, "gguf/tiny-qwen3.gguf"), (Location::Repo(REPO.into()), "tiny-qwen3")]
    {
        mock.script.lock().unwrap().bytes_sent = 0;
        let remote = mock.hub(&[]).peek(&location, &Watch::default()).unwrap().headers.tensors;
        let local = crate::weights::checkpoint::Headers::open(&fixture(local)).unwrap().tensors;
        assert_eq!(remote.by_name, local.by_name);
        assert!(local.total_bytes() > 400_000 && mock.script.lock().unwrap().bytes_sent < 70_000);
    }
    assert!(!mock.home.path().join("hub").exists());
}

#[test]
fn a_tag_downloads_every_part_and_a_wrong_one_lists_the_files() {
    let mock = Mock::new();
    let fetch = |tag: &str, variables| {
        mock.hub(variables).model(&Location::parse(&format!("{REPO}:{tag}"))?, &Watch::default())
    };
    assert_refused(fetch("Q4_K_M", &[]), &["Q4_K_M", "tiny-llama3-00001-of-00002.gguf"]);
    let path = fetch("LLAMA3", &[]).unwrap();
    assert_eq!(
        crate::weights::checkpoint::Checkpoint::open(&path).unwrap().shard_paths().count(),
        2
    );
    assert_eq!(fetch("llama3", &[("HF_HUB_OFFLINE", "1")]).unwrap(), path);
}

#[test]
fn a_tag_names_a_whole_type() {
    let names =
        ["m-BF16.gguf", "m-F16.gguf", "mmproj-Q8_0.gguf", "m-IQ4_XS.gguf"].map(String::from);
    let found = |tag| super::location::files_with_tag(&names, tag).map(|parts| parts.concat());
    assert_eq!(["f16", "Q8_0", "Q4_XS"].map(found), [Some("m-F16.gguf".into()), None, None]);
}

#[test]
fn models_are_found_in_other_programs_caches() {
    let mock = Mock::new();
    mock.download(Fault::None).unwrap();
    let manifest = r#"{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:0a"}]}"#;
    let files = [
        ".lmstudio/models/owner/repo/studio.gguf",
        ".lmstudio/models/owner/repo/mmproj-F16.gguf",
        "ollama/manifests/registry.ollama.ai/library/qwen3/0.6b",
        "ollama/blobs/sha256-0a",
        "llama/cached.gguf",
    ];
    for name in files {
        crate::base::output::write_atomically(&mock.home.path().join(name), manifest.as_bytes())
            .unwrap();
    }
    let [home, ollama, llama] = ["", "ollama", "llama"]
        .map(|name| mock.home.path().join(name).to_string_lossy().into_owned());
    let found = mock
        .hub(&[("HOME", &home), ("OLLAMA_MODELS", &ollama), ("LLAMA_CACHE", &llama)])
        .found_models();
    let found: Vec<_> = found.iter().map(|found| (found.name.as_str(), found.source)).collect();
    assert_eq!(
        found,
        [
            (REPO, "Hugging Face"),
            ("studio.gguf", "LM Studio"),
            ("qwen3:0.6b", "Ollama"),
            ("cached.gguf", "llama.cpp")
        ]
    );
}

#[test]
fn a_poor_connection_ends_in_the_whole_file_in_one_go() {
    let mock = Mock::new();
    mock.assert_completes(Fault::Poor);
    assert!(mock.saw("range: bytes=9000-") && mock.saw("range: bytes=396000-"));
    let split = Location::parse(&format!("{REPO}:llama3")).unwrap();
    assert!(mock.hub(&[]).model(&split, &Watch::default()).is_ok());
}

#[test]
fn a_wait_that_the_server_asks_for_is_read_in_every_form_and_has_a_limit() {
    use super::retry::parse_retry_after;
    assert_eq!(parse_retry_after("7"), Some(Duration::from_secs(7)));
    assert!(parse_retry_after("Fri, 01 Jan 2100 00:00:00 GMT").unwrap().as_secs() > 1 << 28);
    assert_refused(Mock::new().download(Fault::AskForAnHour), &["HTTP 429", "60 minutes"]);
    assert_refused(Mock::new().download(Fault::RateLimit), &["HTTP 429", "10 minutes"]);
    assert_eq!(super::retry::parse_rate_limit(r#""api";r=9;t=55"#), None);
}

#[test]
fn what_another_program_left_out_is_fetched_once_and_never_needed() {
    let mock = Mock::new();
    let folder = mock.download(Fault::None).unwrap();
    let template = folder.join("chat_template.jinja");
    std::fs::remove_file(&template).unwrap();
    assert!(mock.download(Fault::Everything(503)).is_ok() && !template.exists());
    assert!(mock.download(Fault::None).is_ok() && template.exists());

    std::fs::remove_file(&template).unwrap();
    mock.script.lock().unwrap().hidden = &["chat_template.jinja"];
    mock.hub(&[]).model(&Location::Repo(REPO.into()), &Watch::default()).unwrap();
    assert!(mock.download(Fault::None).is_ok() && !mock.saw("http"), "it asked a second time");

    let heads = || mock.hub(&[]).heads(&Location::Repo("owner/heads".into()), &Watch::default());
    for name in ["calibration.json", "config.json"] {
        std::fs::remove_file(heads().unwrap().join(name)).unwrap();
        assert!(heads().unwrap().join(name).exists());
    }
}

#[test]
fn what_was_downloaded_starts_offline_after_the_repository_gains_a_commit() {
    let (mock, watch) = (Mock::new(), Watch::default());
    let names =
        [REPO.to_owned(), format!("{REPO}:llama3")].map(|name| Location::parse(&name).unwrap());
    let paths = names.each_ref().map(|name| mock.hub(&[]).model(name, &watch).unwrap());
    let cache = super::cache::RepoCache::new(&mock.hub(&[]).cache, REPO);
    std::fs::create_dir(cache.snapshot_at("newer")).unwrap();
    cache.make_current("newer").unwrap();
    let offline = mock.hub(&[("HF_HUB_OFFLINE", "1")]);
    assert_eq!(names.map(|name| offline.model(&name, &watch).unwrap()), paths);
}

/// It starts from a cache with links, which not every Windows allows.
#[cfg(unix)]
#[test]
fn a_cache_without_links_holds_each_file_once_and_is_not_downloaded_again() {
    let mock = Mock::new();
    let folder = mock.download(Fault::None).unwrap();
    let (weights, blob) = (folder.join(WEIGHTS), folder.join(WEIGHTS).canonicalize().unwrap());
    std::fs::remove_file(&weights).unwrap();
    super::cache::place_without_link(&blob, &weights, true).unwrap();
    std::fs::remove_file(folder.join("tokenizer.json")).unwrap();
    mock.download(Fault::Status(500)).unwrap();
    assert!(weights.is_file() && !blob.exists());
}

#[test]
fn a_gguf_repository_named_without_a_tag_lists_its_tags() {
    let mock = Mock::new();
    for hidden in [&["config.json", WEIGHTS], &["tokenizer.json", WEIGHTS]] {
        mock.script.lock().unwrap().hidden = hidden;
        let (hub, location, watch) = (mock.hub(&[]), Location::Repo(REPO.into()), Watch::default());
        assert_refused(hub.model(&location, &watch), &["as in owner/tiny:llama3"]);
        assert_refused(hub.peek(&location, &watch).map(drop), &["as in owner/tiny:llama3"]);
    }
}

#[test]
fn the_schemes_own_proxy_comes_before_all_proxy_and_a_bad_one_is_an_error() {
    let mock = Mock::new();
    let proxy = |variables| mock.hub(variables).proxies.for_address("https://hub.example");
    let socks = ("ALL_PROXY", "socks5://socks.example:1080");
    let both = [
        socks,
        ("HTTPS_PROXY", "http://me:p%40ss@web.example:3128"),
        ("no_proxy", "a.example, b.example"),
    ];
    let chosen = proxy(&both).unwrap().unwrap();
    assert_eq!(
        (chosen.host(), chosen.port(), chosen.password()),
        ("web.example", 3128, Some("p@ss"))
    );
    let is_exempt = |address: &str| chosen.is_no_proxy(&address.parse().unwrap());
    assert_eq!(["https://cdn.b.example", "https://hub.example"].map(is_exempt), [true, false]);
    assert_eq!(proxy(&both[..1]).unwrap().unwrap().host(), "socks.example");
    assert_refused(proxy(&[("https_proxy", "ftp://x")]), &["not an address"]);
}
