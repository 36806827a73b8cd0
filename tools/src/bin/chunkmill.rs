//! The `chunkmill` program.

fn main() -> std::process::ExitCode {
    chunkmill::admin::main()
}
