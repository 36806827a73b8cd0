//! The `dfs` program.

fn main() -> std::process::ExitCode {
    chunkmill::dfs_main()
}
