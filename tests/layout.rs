//! The shape of the source.
#![cfg(test)]

use std::path::Path;

#[test]
fn a_module_imports_only_from_those_above_it_in_lib_rs() {
    let root = std::fs::read_to_string("src/lib.rs").unwrap();
    let order: Vec<&str> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let rank = |name: &str| order.iter().position(|own| *own == name);
    let mut imports = 0;
    for file in walkdir::WalkDir::new("src").into_iter().flatten() {
        let path = file.path();
        let module = path.iter().nth(1).and_then(|part| Path::new(part).file_stem()?.to_str());
        let (Some(own), Ok(source)) = (module.and_then(rank), std::fs::read_to_string(path)) else {
            continue;
        };
        if path.iter().any(|part| part == "tests" || part == "tests.rs") {
            continue;
        }
        for rest in source.split("crate::").skip(1) {
            let name = rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap();
            let is_front_end = ["cli", "gui"].contains(&name) && rank(name) != Some(own);
            assert!(
                name == "testing" || rank(name) <= Some(own) && !is_front_end,
                "{path:?} imports {name}"
            );
            imports += 1;
        }
    }
    assert!(imports > 300);
}
