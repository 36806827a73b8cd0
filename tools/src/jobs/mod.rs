//! The built-in jobs. They use only what any user's job can.

mod distinct;
mod grep;
mod index;
mod sort;
#[cfg(test)]
mod tests;
mod top;
mod wordcount;

use chunkmill_job::Program;

/// The jobs that run without `--program`.
pub fn program() -> Program {
    chunkmill_streaming::register(Program::new())
        .job::<wordcount::WordCount>("wordcount")
        .job::<top::Top>("top")
        .job::<sort::Sort>("sort")
        .job::<grep::Grep>("grep")
        .job::<distinct::Distinct>("distinct")
        .job::<index::Index>("index")
}
