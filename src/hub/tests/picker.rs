//! Searching the Hub, and deleting downloads.

use super::mock::{Fault, Mock, REPO, WEIGHTS};
use crate::base::watch::Watch;
use crate::hub::Location;
use crate::hub::search::PageQuery;
use crate::testing::assert_refused;

#[test]
fn a_search_pages_through_its_own_endpoint_even_on_a_poor_connection() {
    let (mock, watch) = (Mock::new(), &Watch::default());
    mock.script.lock().unwrap().fault = Fault::Poor;
    let first = mock.hub(&[]).search(&PageQuery::first("tiny & é#"), watch).unwrap();
    assert!(mock.saw("?search=tiny+%26+%c3%a9%23&filter=gguf"));
    let second = mock.hub(&[]).search(&first.next.unwrap(), watch).unwrap();
    assert_eq!((first.repos.len(), &*second.repos[0].id, second.next), (20, "owner/tiny-20", None));
    assert!(mock.hub(&[]).search(&PageQuery::first("absent"), watch).unwrap().repos.is_empty());
}

#[test]
fn a_search_that_fails_names_its_cause() {
    let (mock, watch, query) = (Mock::new(), &Watch::default(), &PageQuery::first("tiny"));
    for (status, cause) in
        [(429, "too many requests"), (500, "server failed"), (200, "HF_ENDPOINT")]
    {
        mock.script.lock().unwrap().fault = Fault::Everything(status);
        assert_refused(mock.hub(&[]).search(query, watch), &["search results", cause]);
    }
    assert_refused(
        mock.hub(&[("HF_HUB_OFFLINE", "1")]).search(query, watch),
        &["Unset it to search"],
    );
}

#[test]
fn a_repository_lists_its_usual_quantisation_first_and_adds_up_parts() {
    let files = Mock::new().hub(&[]).remote_files("owner/tiny-1", &Watch::default()).unwrap();
    let files: Vec<_> = files.iter().map(|file| (file.tag.as_str(), file.bytes.unwrap())).collect();
    assert_eq!(files, [("Q4_K_M", 300_000), ("Q2_K", 300_000), ("llama3", 600_000)]);
}

#[test]
fn only_what_dssd_downloaded_of_one_model_is_deleted() {
    let (mock, watch) = (Mock::new(), &Watch::default());
    let (hub, folder) = (mock.hub(&[]), mock.download(Fault::None).unwrap());
    let file =
        hub.model(&Location::Gguf { repo: REPO.into(), tag: "llama3".into() }, watch).unwrap();
    std::fs::write(folder.join("README.md"), "Another program's").unwrap();
    let weights = folder.join(WEIGHTS).canonicalize().unwrap();
    let size = weights.metadata().unwrap().len();

    assert!(hub.has_downloaded(&folder) && hub.delete_download(&folder).unwrap() > size);
    assert!(!weights.exists() && hub.cached_model(REPO).is_none() && !hub.has_downloaded(&folder));
    assert!(file.exists() && folder.join("README.md").exists());

    // Another commit that has the same file keeps it.
    #[cfg(unix)]
    {
        let other = folder.with_file_name("another");
        std::fs::create_dir(&other).unwrap();
        std::os::unix::fs::symlink(file.canonicalize().unwrap(), other.join("a.gguf")).unwrap();
        assert!(!hub.has_downloaded(&other.join("a.gguf")));
        hub.delete_download(&file).unwrap();
        assert!(!file.exists() && other.join("a.gguf").exists());
    }
    mock.assert_completes(Fault::None);
}
