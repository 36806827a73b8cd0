//! The `chunkmill` program.

fn main() -> std::process::ExitCode {
    chunkmill::chunkmill_main()
}
