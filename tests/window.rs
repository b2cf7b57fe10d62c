//! The real window, on a virtual display.
#![cfg(all(test, feature = "gui", target_os = "linux"))]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const FULL_MODEL_CHIP: [u8; 3] = [0x9A, 0xA1, 0xAB];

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

#[test]
#[ignore = "needs Xvfb, xdotool and ImageMagick"]
fn window_opens_and_ctrl_enter_paints_chips() {
    let arguments = ["-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp"];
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
        command
    };
    let output = |program, arguments: &str| on_display(program, arguments).output().unwrap().stdout;

    let flags = "--model tests/fixtures/tiny-llama3 --heads tests/fixtures/tiny-llama3/heads";
    let _app = Running(on_display(env!("CARGO_BIN_EXE_dssd"), flags).spawn().unwrap());
    let window = eventually("the window", || {
        let found =
            String::from_utf8(output("xdotool", "search --onlyvisible --name dssd")).unwrap();
        found.lines().next().map(str::to_owned)
    });
    let chip_pixels = || {
        let pixels = output("import", "-window root -depth 8 rgb:-");
        pixels.chunks(3).filter(|pixel| *pixel == FULL_MODEL_CHIP).count()
    };
    let swatch = eventually("the legend", || Some(chip_pixels()).filter(|&count| count > 0));
    assert!(swatch < 1000);
    output("xdotool", &format!("windowfocus --sync {window} key ctrl+Return"));
    eventually("a reply", || (chip_pixels() > 3000).then_some(()));
}
