//! Manual pages and shell completions, made from the programs' own descriptions of their options.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

/// Lays the files out as `/usr/share` has them.
pub fn write(share: &Path) -> anyhow::Result<()> {
    let programs =
        [super::ChunkmillCli::command(), crate::dfs::DfsCli::command(), crate::mapreduce::MapreduceCli::command()];
    let written = programs.into_iter().try_for_each(|program| write_for(program, share));
    written.with_context(|| format!("cannot write into {}", share.display()))
}

fn write_for(mut program: clap::Command, share: &Path) -> std::io::Result<()> {
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(program.clone(), folder("man/man1")?)?;
    let name = program.get_name().to_owned();
    for (shell, place, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program, &name, &mut script);
        fs::write(folder(place)?.join(file), script)?;
    }
    Ok(())
}
