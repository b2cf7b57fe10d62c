//! The picker: precisions, the recommendation, the Hub's search, and deleting downloads.

use super::*;
use crate::hub::tests::mock::{Fault, Mock};

impl Window {
    fn precision(&self) -> &str {
        self.harness.state().state.model.as_ref().unwrap().author.precision.as_ref().unwrap()
    }
}

#[test]
fn each_model_keeps_its_own_precision_and_each_reply_records_it() {
    let mut window =
        Window::open(Settings { load: options(&fixture("tiny-llama3"), None), ..settings() });
    window.send("One");
    window.click("Settings");
    window.click("Q8");
    window.click("Apply and reload");
    window.send("Two");
    assert!(window.shows("tiny-llama3 · Q8") && window.shows("tiny-llama3 · BF16"));
    for (name, precision) in [("tiny-qwen3", "BF16"), ("tiny-llama3", "Q8")] {
        window.load(fixture(name).to_str().unwrap());
        assert_eq!(window.precision(), precision);
    }
    // Another precision gives another reply, so it cannot stand in for a comparison.
    window.harness.get_all_by_label("Compare").next().unwrap().click_accesskit();
    window.finish();
    window.click("Load tiny-llama3 and compare");
    assert!(window.precision() == "BF16" && window.shows("identical"));
}

#[test]
fn a_better_model_is_one_click_from_the_first_one() {
    let mut window = Window::open(settings());
    let state = &mut window.app().state;
    state.model.as_mut().unwrap().options.model = crate::hub::catalogue::DEFAULT_MODEL.into();
    let capacity = state.library.capacity.as_mut().unwrap();
    (capacity.room.ram, capacity.bytes_per_second[0]) = (16_000_000_000, Some(20e9));
    state.library.is_stale = true;
    window.finish();
    assert!(
        window
            .shows("1.9 GB to download · 2.8 GB of memory · about 9 tokens/s · bundled exit heads")
    );
    window.click("Download it");
    assert!(window.shows("SmolLM3-3B-GGUF is not in the cache"));
    window.click("Quantise it here instead (6.2 GB)");
    assert!(window.shows("HuggingFaceTB/SmolLM3-3B is not in the cache"));
    assert_eq!(window.app().state.settings.precision_of("SmolLM3-3B").name(), "q4");
}

#[test]
fn a_model_is_found_on_the_hub_downloaded_and_deleted() {
    let (mock, home) = (Mock::new(), tempfile::tempdir().unwrap());
    let hub = mock.hub(&[("HOME", home.path().to_str().unwrap())]);
    let mut window = Window::open_with_hub(settings(), home.path(), hub);
    window.key(Modifiers::COMMAND, Key::L);
    window.type_text("tiny");
    assert!(!mock.saw("search"));
    mock.script.lock().unwrap().fault = Fault::Everything(403);
    window.key(Modifiers::NONE, Key::Enter);
    assert!(window.shows("access was refused"));
    mock.script.lock().unwrap().fault = Fault::None;
    window.click("Search again");
    window.click("Show more");
    assert!(!window.shows("Show more"));
    window.click("owner/tiny-24, 8,976 downloads last month");
    window.click("llama3, 600 kB to download");
    assert_eq!(window.model(), "owner/tiny-24:llama3");

    window.key(Modifiers::COMMAND, Key::L);
    assert!(
        window.is_disabled("Delete owner/tiny-24:llama3") && !window.shows("Delete tiny-llama3")
    );
    window.click_containing("tiny-llama3, ");
    window.key(Modifiers::COMMAND, Key::L);
    window.click("Delete owner/tiny-24:llama3");
    window.click("Delete it");
    assert!(window.shows("The model was deleted") && !window.shows("owner/tiny-24:llama3"));
}
