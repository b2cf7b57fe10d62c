//! The shape of the source.
#![cfg(test)]

use std::path::{Path, PathBuf};

/// Every source file that is no test, with the module of `lib.rs` that it belongs to.
fn sources() -> impl Iterator<Item = (PathBuf, String, String)> {
    walkdir::WalkDir::new("src").into_iter().flatten().filter_map(|file| {
        let path = file.into_path();
        let module = Path::new(path.iter().nth(1)?).file_stem()?.to_str()?.to_owned();
        let is_test = path.iter().any(|part| part == "tests" || part == "tests.rs");
        let is_root = ["lib", "main", "parsers", "testing"].contains(&module.as_str());
        let source = std::fs::read_to_string(&path).ok().filter(|_| !is_test && !is_root)?;
        Some((path, module, source))
    })
}

/// The first import of `module` that is not from a module above it. A path whose module cannot be
/// read off, as in `crate::{a, b}`, counts as one.
fn forbidden_import<'a>(order: &[&str], module: &str, source: &'a str) -> Option<&'a str> {
    let rank = |name: &str| order.iter().position(|own| *own == name);
    let paths = source.split("crate::").skip(1);
    let mut names =
        paths.filter_map(|rest| rest.split(|letter: char| !letter.is_alphanumeric()).next());
    names.find(|&name| {
        let is_front_end = ["cli", "gui"].contains(&name) && name != module;
        name != "testing" && (rank(name).is_none() || rank(name) > rank(module) || is_front_end)
    })
}

#[test]
fn a_module_imports_only_from_those_above_it_in_lib_rs() {
    let root = std::fs::read_to_string("src/lib.rs").unwrap();
    let order: Vec<&str> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(forbidden_import(&order, "model", "use crate::engine::Engine;"), Some("engine"));
    assert_eq!(forbidden_import(&order, "model", "use crate::{base, engine};"), Some(""));
    assert!(sources().count() > 100);
    for (path, module, source) in sources() {
        assert_eq!(forbidden_import(&order, &module, &source), None, "{path:?}");
    }
}

#[test]
fn so_does_a_module_of_the_window_and_no_view_changes_the_state() {
    let root = std::fs::read_to_string("src/gui/mod.rs").unwrap();
    let order: Vec<&str> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let rank = |name: &str| order.iter().position(|own| *own == name);
    let mut imports = 0;
    for (path, _, source) in sources().filter(|(_, module, _)| module == "gui") {
        let module = Path::new(path.iter().nth(2).unwrap()).file_stem().unwrap().to_str().unwrap();
        // From a module's own root, `super` is the window too.
        let is_root =
            path.iter().count() == 3 || path.iter().count() == 4 && path.ends_with("mod.rs");
        let source =
            if is_root { source.replace("\nuse super::", "\nuse crate::gui::") } else { source };
        for rest in source.split("crate::gui::").skip(1).filter(|_| module != "mod") {
            let name = rest
                .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                .next()
                .unwrap();
            assert!(
                rank(name).is_some() && rank(name) <= rank(module),
                "{path:?} imports `{name}`"
            );
            imports += 1;
        }
        assert!(module != "views" || !source.contains("&mut State"), "{path:?}");
    }
    assert!(imports > 100);
}

#[test]
fn only_the_device_folder_names_cuda() {
    for (path, _, source) in sources().filter(|(_, module, _)| module != "device") {
        assert!(!source.to_lowercase().contains("cuda"), "{path:?}");
    }
}

#[test]
fn only_the_front_ends_know_of_cargo_features() {
    for (path, module, source) in sources() {
        let is_front_end = ["serve", "cli", "gui"].contains(&module.as_str());
        assert!(is_front_end || !source.contains("(feature = "), "{path:?}");
    }
}
