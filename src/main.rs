fn main() -> std::process::ExitCode {
    dssd::run()
}
