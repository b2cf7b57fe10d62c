//! The real window, on a virtual display.
#![cfg(all(test, feature = "gui", target_os = "linux"))]

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < give_up, "{what} never appeared");
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// What a saved state must have in common with the engine to be used.
fn state_key(path: &Path) -> Option<String> {
    path.extension().filter(|extension| *extension == "state")?;
    let line = BufReader::new(File::open(path).ok()?).lines().next()?.ok()?;
    let header: serde_json::Value = serde_json::from_str(&line).ok()?;
    header["key"].as_str().map(str::to_owned)
}

fn state_keys(home: &Path) -> Vec<String> {
    let files = home.join("cache/prompts").read_dir().into_iter().flatten().flatten();
    files.filter_map(|file| state_key(&file.path())).collect()
}

#[test]
#[ignore = "needs Xvfb, xdotool and ImageMagick"]
fn a_typed_message_is_answered_in_colour_and_survives_a_kill() {
    let arguments =
        ["-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"];
    let mut server =
        Running(Command::new("Xvfb").args(arguments).stdout(Stdio::piped()).spawn().unwrap());
    let number = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let home = tempfile::tempdir().unwrap();
    let on_display = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command
            .args(arguments.split(' '))
            .env("DISPLAY", format!(":{number}"))
            .env_remove("WAYLAND_DISPLAY");
        command.env("XDG_DATA_HOME", home.path()).env("HF_HOME", home.path());
        command.env("DSSD_HOME", home.path());
        command
    };
    let output = |program, arguments: &str| on_display(program, arguments).output().unwrap().stdout;

    let flags = "--model tests/fixtures/tiny-llama3 --heads tests/fixtures/tiny-llama3/heads";
    let launch = || {
        let app = Running(on_display(env!("CARGO_BIN_EXE_dssd"), flags).spawn().unwrap());
        let search = format!("search --all --onlyvisible --pid {} --name dssd", app.0.id());
        let window = eventually("the window", || {
            let found = String::from_utf8(output("xdotool", &search)).unwrap();
            found.lines().next().map(str::to_owned)
        });
        (app, window)
    };
    let (app, window) = launch();
    // Above the welcome's picture, only an exit head's tint is this blue.
    let blue_pixels = || {
        let pixels = output("import", "-window root -crop 900x190+280+60 -depth 8 rgb:-");
        let is_blue = |pixel: &&[u8]| pixel[2].saturating_sub(pixel[0]) > 32 && pixel[2] > pixel[1];
        pixels.chunks(3).filter(is_blue).count()
    };
    output("xdotool", &format!("windowfocus --sync {window} sleep 2 type Hello"));
    assert!(blue_pixels() < 50);
    // "As in the paper", under which heads draft whatever this machine's timings are, and then the composer.
    for place in ["90 584", "700 725"] {
        output(
            "xdotool",
            &format!("mousemove --window {window} {place} sleep 0.5 click 1 sleep 0.5"),
        );
    }
    output("xdotool", "key Return");
    eventually("a tinted reply", || (blue_pixels() > 200).then_some(()));
    let saved = || {
        let files = std::fs::read_dir(home.path().join("chats")).ok()?.flatten();
        let mut texts = files.filter_map(|file| std::fs::read_to_string(file.path()).ok());
        texts.find(|text| {
            text.contains(r#""prompt":"Hello""#) && text.contains(r#""source":"head""#)
        })
    };
    eventually("a saved chat", saved);
    eventually("a saved state", || state_keys(home.path()).pop());
    drop(app);
    assert!(saved().is_some());

    // Only another process can show that a key holds nothing of the one that made it.
    let (_app, window) = launch();
    output("xdotool", &format!("windowfocus --sync {window} sleep 2 type Again"));
    output("xdotool", "key Return");
    let keys = eventually("a second state", || {
        Some(state_keys(home.path())).filter(|keys| keys.len() == 2)
    });
    assert_eq!(keys[0], keys[1]);
}
