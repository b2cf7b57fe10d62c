use std::fs::{read, read_dir, write};

use super::*;
use crate::testing::assert_refused;

fn names_in(folder: &Path) -> Vec<String> {
    let entries = read_dir(folder).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_failed_write_keeps_the_old_file_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    write(&path, "old").unwrap();
    let fill_the_disk =
        |file: &mut File| file.write_all(b"ne").and(Err(ErrorKind::StorageFull.into()));
    assert_refused(write_atomically_with(&path, fill_the_disk), &["Free some disk space"]);
    assert_eq!(read(&path).unwrap(), b"old");
    assert_eq!(names_in(folder.path()), ["file"]);
}

#[test]
fn a_bad_path_fails_its_check_and_a_good_one_is_left_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    write(at("input"), "prompts").unwrap();
    write(at("read-only"), "old").unwrap();
    let mut permissions = at("read-only").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(at("read-only"), permissions).unwrap();
    std::fs::hard_link(at("input"), at("alias")).unwrap();

    let check = |name: &str| check_output(&at(name), &[at("input")]);
    assert_refused(check("./input"), &["would replace", "input"]);
    assert_refused(check("alias"), &["would replace", "input"]);
    assert_refused(check("read-only"), &["it is read-only"]);
    assert_refused(write_atomically(&at("read-only"), b"new"), &["it is read-only"]);
    for name in [".", "new/", "input/below"] {
        assert_refused(check(name), &["cannot write"]);
    }
    check("new/folder/file").unwrap();
    assert_eq!(names_in(folder.path()), ["alias", "input", "read-only"]);
}

#[test]
fn what_a_killed_run_left_is_removed_and_what_a_live_one_writes_is_not() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path().join("dssd-killed.partial"), "half").unwrap();
    write(folder.path().join("mine.partial"), "the user's").unwrap();
    let outer = |file: &mut File| {
        file.write_all(b"under way")?;
        write_atomically(&folder.path().join("inner"), b"").map_err(io::Error::other)
    };
    write_atomically_with(&folder.path().join("outer"), outer).unwrap();
    assert_eq!(names_in(folder.path()), ["inner", "mine.partial", "outer"]);
}

#[cfg(unix)]
#[test]
fn links_modes_and_pipes_stay_what_they_are() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    write(at("private"), "old").unwrap();
    std::fs::set_permissions(at("private"), std::fs::Permissions::from_mode(0o600)).unwrap();
    symlink("private", at("link")).unwrap();
    symlink("not-yet", at("dangling")).unwrap();
    write(at("first"), "old").unwrap();
    std::fs::hard_link(at("first"), at("second")).unwrap();
    for (written, seen) in [("link", "private"), ("dangling", "not-yet"), ("first", "first")] {
        write_atomically(&at(written), b"new").unwrap();
        assert_eq!(read(at(seen)).unwrap(), b"new");
    }
    assert_eq!(read(at("second")).unwrap(), b"old");
    assert!(at("link").is_symlink() && at("dangling").is_symlink());
    assert_eq!(at("private").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let pipe = at("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    check_output(&pipe, std::slice::from_ref(&pipe)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| write_atomically(&pipe, b"through").unwrap());
        assert_eq!(read(&pipe).unwrap(), b"through");
    });
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
}

#[cfg(unix)]
#[test]
fn a_private_file_is_its_owners_alone_whatever_it_replaces() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let mode = || path.metadata().unwrap().permissions().mode() & 0o777;
    let share = || std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o644)).unwrap();
    write(&path, "old").unwrap();
    share();
    make_private(&path);
    assert_eq!(mode(), 0o600);
    share();
    write_privately(&path, |file| file.write_all(b"new")).unwrap();
    assert_eq!(mode(), 0o600);
}
