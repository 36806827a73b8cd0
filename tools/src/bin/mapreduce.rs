//! The `mapreduce` program.

fn main() -> std::process::ExitCode {
    chunkmill::mapreduce_main()
}
