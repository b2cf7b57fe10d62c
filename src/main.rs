fn main() -> std::process::ExitCode {
    // SAFETY: this is the only thread.
    unsafe { dssd::run() }
}
